image: duplexd:0.1.0

# A Secret with the key `token`, which every client must send. Required.
tokenSecret: ""
# Another such Secret, for `duplexd route`. Without it, the routing cannot be changed.
adminTokenSecret: ""
# A Secret of the type kubernetes.io/tls. Without it, audio and the token cross the cluster in the clear.
tlsSecret: ""

# `client`, `none` or `whisper`. With `whisper`, set maxCalls to 12 a thread.
asr: client
threads: 2
maxCalls: 256
# One GPU for each pod, with an image from Dockerfile.cuda.
gpu: false
# Any other settings, as variables: {DUPLEXD_EAGERNESS: "0.4"}.
env: {}
# The CPU request is `threads`. There is no CPU limit: a spent quota stalls every call.
memory: 1Gi

# How long calls may go on in a pod that is being removed.
drainSeconds: 600

minReplicas: 2
autoscaling:
  # It needs an adapter that serves duplexd_calls_active as a custom metric, such as prometheus-adapter.
  enabled: true
  maxReplicas: 10
  # Of maxCalls.
  targetPercent: 70

networkPolicy:
  # Who may make calls.
  clients:
    - podSelector:
        matchLabels: { duplexd-client: "true" }
  # Who may read the metrics, which tell nothing of any call.
  scrapers:
    - namespaceSelector: {}
