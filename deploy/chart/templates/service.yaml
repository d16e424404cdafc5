# A Service balances connections, so a client that opens one for each call, as ours does, is balanced by call.
apiVersion: v1
kind: Service
metadata: {{ include "duplexd.metadata" . }}
spec:
  selector: {{ include "duplexd.labels" . }}
  ports:
    - { name: grpc, port: 50051, appProtocol: grpc }
    - { name: http, port: 8000 }
---
# For a client that shares one channel between calls: dns:///NAME-pods:50051, with the round_robin policy.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-pods
  labels: {{ include "duplexd.labels" . }}
spec:
  clusterIP: None
  selector: {{ include "duplexd.labels" . }}
  ports:
    - { name: grpc, port: 50051, appProtocol: grpc }
