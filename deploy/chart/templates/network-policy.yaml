# The models are in the image, so nothing goes out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ include "duplexd.metadata" . }}
spec:
  podSelector:
    matchLabels: {{ include "duplexd.labels" . }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- with .Values.networkPolicy.clients }}
    - from: {{ toJson . }}
      ports: [{ port: 50051 }, { port: 8000 }]
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - from: {{ toJson . }}
      ports: [{ port: 9090 }]
    {{- end }}
