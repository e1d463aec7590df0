package kubernetes

func scenarioNames() []string { return nil }
