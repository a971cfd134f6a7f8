# docs/kubernetes.md and docs/containers.md explain these. Only image.repository must be set.

image:
  repository: "" # where you pushed the image that the Dockerfile builds
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

# The Dataset and DataLoad resources, their controller, and the CSI plugin on each node.
datasets:
  enabled: null # true or false; by default they are on unless policy.mounts has a mount
  allow: # what a Dataset may use besides Amazon's, Google's, Microsoft's and Hugging Face's stores
    endpoints: [] # for every namespace, such as http://minio.storage:9000
    namespaces: {} # NAME: {endpoints: [...], paths: [...], identity: true}
  fuse: false # lets a Dataset be a kernel mount, for which the plugin is privileged
  kubeletDir: /var/lib/kubelet
  firstUser: 947700000 # on a node, each namespace's daemon takes the next free user and group
  firstPort: 20000 # each namespace's daemons take one of the 10,000 ports from here on
  reportSeconds: 30 # how often a node whose figures change reports them
  secretSeconds: 15 # how often the controller reads each Secret again
  controller:
    resources:
      requests: {cpu: 50m, memory: 128Mi}
    nodeSelector: {}
    tolerations: []

# Mounts for the whole cluster, in a daemon that pods reach through host paths. These are the
# policy's `mounts`, `rules` and `bandwidth`; the chart adds the rest. A change applies live.
# A mount with no `access` is open to pods that have `group` among their supplementalGroups.
policy:
  mounts: {}

user: 9477
group: 9477

runDir: /dev/shm/accel # on the node, in a tmpfs: the sockets, the index and the memory tier
cache:
  memory: 2GiB
  eviction: auto
  disks: # on the node, fastest first. Pods mount each at the same path
    - path: /var/tmp/accel # some systems delete old files here; for `write: back`, name another
      size: 50GiB

# An init container makes those directories as `user`, unless `user` has them already. For parents
# that only root may write, true has it run as root, with CAP_CHOWN alone, and hand them to `user`.
claimDirectories: false

credentials:
  env: {} # variables, such as AWS_ACCESS_KEY_ID, for a Secret that the chart makes
  envSecret: "" # a Secret of yours whose keys are such variables
  fileSecret: "" # a Secret of yours whose keys become files in /etc/accel/credentials

serviceAccount:
  annotations: {} # for a cloud's workload identity

cluster:
  enabled: true
  port: 9478
  grace: 2m # how long a node keeps its place while its pod is replaced
  secret: "" # a Secret of yours with the key "secret"; default: the chart makes one
  domain: cluster.local

ipFamily: IPv4 # or IPv6: that of the pods' first address

metrics:
  port: 9477
  serviceMonitor:
    enabled: false # needs the Prometheus Operator
    interval: 30s
    labels: {}

warm:
  paths: [] # a Job loads these into the cluster
  nodes: 1 # it first waits for this many nodes

nodeLabels:
  datasets: {} # NAME: PATH gives each node the label PREFIX/NAME
  prefix: dataset.accel
  intervalSeconds: 30

# The memory tier is charged to the container that filled it, so a limit must cover it.
resources:
  requests:
    cpu: 500m
    memory: 3Gi

terminationGracePeriodSeconds: 300 # for uploading what was written
maxUnavailable: 1 # during an upgrade
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: # each cloud taints its GPU nodes in its own way
  - operator: Exists
    effect: NoSchedule
podLabels: {}
podAnnotations: {}
podSecurityContext: {} # added to the chart's, for seLinuxOptions and the like

# For the daemon's container: endpoints, proxies, certificates, the volumes of file:// sources.
env: []
volumes: []
volumeMounts: []
