# Paste the `duplexd` container into your agent's pod (Kubernetes 1.29 or later).
# The agent reaches it at 127.0.0.1:50051. Only the probes and metrics are on the pod's address.
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  # The sidecar is told to stop only once the agent has, so this is the time that calls have to finish.
  terminationGracePeriodSeconds: 600
  initContainers:
    - name: duplexd
      image: duplexd:0.1.0
      restartPolicy: Always
      env:
        # Without a CPU limit, the default would follow the size of the node.
        - { name: DUPLEXD_THREADS, value: "1" }
        - { name: DUPLEXD_DRAIN_MS, value: "1000" }
        # If the agent sends its own transcripts, this leaves Whisper out, and 384Mi is enough.
        # - { name: DUPLEXD_ASR, value: client }
      ports:
        - { name: duplexd-probes, containerPort: 9090 }
      startupProbe:
        httpGet: { path: /readyz, port: 9090 }
        periodSeconds: 1
        failureThreshold: 120
      readinessProbe:
        httpGet: { path: /readyz, port: 9090 }
      livenessProbe:
        httpGet: { path: /healthz, port: 9090 }
        timeoutSeconds: 3
      # No CPU limit: a spent quota stalls every call for the rest of its 100 ms.
      resources:
        requests: { cpu: "1", memory: 768Mi }
        limits: { memory: 768Mi }
      securityContext: &restricted
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }
  containers:
    - name: agent
      image: your-agent:latest
      securityContext: *restricted
