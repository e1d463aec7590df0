apiVersion: v1
kind: Service
metadata:
  {{- include "evenkeel.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  ipFamilies: {{ toJson .Values.ipFamilies }}
  ipFamilyPolicy: {{ len .Values.ipFamilies | eq 1 | ternary "SingleStack" "RequireDualStack" }}
  {{- if ne .Values.service.type "ClusterIP" }}
  externalTrafficPolicy: {{ .Values.service.externalTrafficPolicy }}
  {{- end }}
  {{- with .Values.service.loadBalancerClass }}
  loadBalancerClass: {{ . | quote }}
  {{- end }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "evenkeel.selector" . | nindent 4 }}
  ports:
    {{- range include "evenkeel.ports" . | fromJsonArray }}
    - {name: port-{{ . }}, port: {{ . }}}
    {{- end }}
