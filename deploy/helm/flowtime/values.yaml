# Built from the project's Dockerfile, and pushed where the cluster can pull it.
image: flowtime:0.2.0
imagePullSecrets: []

# A Secret of yours whose key `token` is the API's bearer token. Without one, a token is made.
tokenSecret: ""
# A Secret of yours whose key `tokens.toml` lists more tokens, with roles. See docs/tokens.md.
tokensFileSecret: ""

api:
  replicas: 1
  resources:
    requests: { cpu: 500m, memory: 512Mi }

worker:
  enabled: true
  resources:
    requests: { cpu: 500m, memory: 1Gi }

controller:
  # Change nothing in the cluster, and only record what kube-scheduler does.
  observe: true
  pool: kubernetes
  # The namespaces whose pods are tasks. They must exist. None means all.
  namespaces: []
  # An observer runs alone, as it has no right to a Lease.
  replicas: 2
  maxHold: 540
  # Pause pods show an autoscaler the held pods that would wait longer than `nodeStart` seconds.
  # With 0, the controller makes none, and has no right to.
  maxPlaceholders: 100
  nodeStart: 60
  placeholderImage: registry.k8s.io/pause:3.10
  # Lower each held pod's requests to what its type uses. An observer only learns the sizes.
  sizing: false
  extraArgs: []
  resources:
    requests: { cpu: 200m, memory: 256Mi }

gate:
  # A MutatingAdmissionPolicy gates the new pods of these namespaces.
  namespaces: []

redis:
  # A Secret of yours whose key `url` leads to your own Redis. Without one, a Redis is installed.
  urlSecret: ""
  # A Secret of yours whose key `redis-password`, of letters and digits, is for the Redis that is
  # installed. Without one, a password is made.
  passwordSecret: ""
  image: redis:7.4.6-alpine
  storage: 8Gi
  storageClass: ""
  resources:
    requests: { cpu: 100m, memory: 512Mi }
