{{- if .Values.gatewayClass.create }}
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ .Values.gatewayClass.name | quote }}
  labels:
    {{- include "evenkeel.labels" . | nindent 4 }}
spec:
  controllerName: evenkeel.dev/gateway-controller
{{- end }}
{{- if .Values.gateway.create }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: {{ include "evenkeel.gateway" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "evenkeel.labels" . | nindent 4 }}
  {{- with .Values.gateway.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- $spec := dict "gatewayClassName" .Values.gatewayClass.name "listeners" .Values.gateway.listeners }}
  {{- merge $spec .Values.gateway.extraSpec | toYaml | nindent 2 }}
{{- end }}
