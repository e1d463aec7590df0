{{/* The name of the Gateway. */}}
{{- define "evenkeel.gateway" -}}
{{ .Values.gateway.name | default .Release.Name }}
{{- end }}

{{/* The name of the release's objects that have no namespace. */}}
{{- define "evenkeel.clusterName" -}}
evenkeel:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{/* The labels that select the release's pods. */}}
{{- define "evenkeel.selector" -}}
app.kubernetes.io/name: evenkeel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "evenkeel.labels" -}}
{{ include "evenkeel.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* The metadata of an object that is named after the release. */}}
{{- define "evenkeel.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "evenkeel.labels" . | nindent 2 }}
{{- end }}
