package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

// writeCredentials makes the servers' certificate, whose key also signs the service accounts' tokens,
// and the administrator's token, which the control plane uses too.
func (c *Cluster) writeCredentials(context.Context) error {
	chain, key, err := cert.GenerateSelfSignedCertKey(NodeAddress.String(), nil, nil)
	if err != nil {
		return err
	}
	c.config = &rest.Config{
		Host:            fmt.Sprintf("https://%s:%d", NodeAddress, apiPort),
		BearerToken:     rand.Text(),
		TLSClientConfig: rest.TLSClientConfig{CAData: chain},
		QPS:             -1,
	}
	return errors.Join(
		os.WriteFile(c.state("server.crt"), chain, 0o644),
		os.WriteFile(c.state("server.key"), key, 0o600),
		os.WriteFile(c.state("tokens.csv"), []byte(c.config.BearerToken+",admin,admin,system:masters\n"), 0o600),
		clientcmd.WriteToFile(api.Config{
			Clusters:       map[string]*api.Cluster{"test": {Server: c.config.Host, CertificateAuthorityData: chain}},
			AuthInfos:      map[string]*api.AuthInfo{"admin": {Token: c.config.BearerToken}},
			Contexts:       map[string]*api.Context{"test": {Cluster: "test", AuthInfo: "admin"}},
			CurrentContext: "test",
		}, c.state("kubeconfig")))
}
