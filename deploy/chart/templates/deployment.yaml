apiVersion: apps/v1
kind: Deployment
metadata: {{ include "duplexd.metadata" . }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.minReplicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: {{ include "duplexd.labels" . }}
  template:
    metadata:
      labels: {{ include "duplexd.labels" . }}
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 10 }}
      automountServiceAccountToken: false
      # A Service named duplexd would otherwise set DUPLEXD_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "duplexd.labels" . }}
      containers:
        - name: duplexd
          image: {{ .Values.image | quote }}
          args:
            - serve
            - --grpc=0.0.0.0:50051
            - --http=0.0.0.0:8000
            - --probes=0.0.0.0:9090
            - --asr={{ .Values.asr }}
            - --threads={{ .Values.threads }}
            - --max-calls={{ .Values.maxCalls }}
            - --drain-ms={{ mul .Values.drainSeconds 1000 }}
            - --device={{ ternary "cuda" "cpu" .Values.gpu }}
            {{- if .Values.tlsSecret }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
          env:
            - name: DUPLEXD_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ required "tokenSecret must name a Secret with the key `token`" .Values.tokenSecret | quote }}
                  key: token
            {{- with .Values.adminTokenSecret }}
            - name: DUPLEXD_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: token }
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - { name: {{ $name | quote }}, value: {{ $value | quote }} }
            {{- end }}
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: http, containerPort: 8000 }
            - { name: probes, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /readyz, port: probes }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /readyz, port: probes }
          livenessProbe:
            httpGet: { path: /healthz, port: probes }
            timeoutSeconds: 3
          lifecycle:
            # The Service stops sending calls here a moment after the pod is told to stop.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: {{ .Values.threads | quote }}, memory: {{ .Values.memory | quote }} }
            limits:
              memory: {{ .Values.memory | quote }}
              {{- if .Values.gpu }}
              nvidia.com/gpu: 1
              {{- end }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      {{- if .Values.tlsSecret }}
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: {{ .Values.tlsSecret | quote }}, defaultMode: 288 }
      {{- end }}
