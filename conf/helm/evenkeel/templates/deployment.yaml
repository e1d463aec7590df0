apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "evenkeel.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "evenkeel.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "evenkeel.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The file is read once, so a change to it must roll the pods.
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.drainSeconds 5 }}
      # Otherwise a Service named `evenkeel` would fill the environment with EVENKEEL_ variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        # Each listener binds its own port, such as 80, and the pod has no capability.
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - maxSkew: 1
          topologyKey: {{ . }}
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "evenkeel.selector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: evenkeel
          image: {{ required "set `image`: no image is published, so build the Dockerfile and push it" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - controller
            - --gateway={{ .Release.Namespace }}/{{ include "evenkeel.gateway" . }}
            - --config=/etc/evenkeel/evenkeel.yaml
            - --expand-env
            {{- range .Values.ipFamilies }}
            - {{ eq . "IPv4" | ternary "--bind=0.0.0.0" "--bind=::" | quote }}
            {{- end }}
            {{- if .Values.proxyProtocol }}
            - --proxy-protocol
            {{- end }}
            {{- range .Values.gateway.statusAddresses }}
            - {{ print "--address=" . | quote }}
            {{- else }}
            - --service={{ .Release.Name }}
            {{- end }}
          {{- if or .Values.zoneLabel .Values.env }}
          env:
            {{- with .Values.zoneLabel }}
            - name: ZONE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['{{ . }}']
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          # The listeners' ports are not listed, so that adding one does not roll the pods.
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the listeners, so the nodes must first stop sending connections here.
            preStop:
              sleep: {seconds: {{ .Values.shutdown.delaySeconds }}}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/evenkeel, readOnly: true}
            - {name: buffers, mountPath: /var/tmp}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name | quote }}}
        - name: buffers
          emptyDir: {sizeLimit: {{ .Values.buffers.sizeLimit }}}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
