# Values for the chart in packaging/helm/accel that suit pod.yaml.
policy:
  mounts:
    /data/imagenet:
      source: s3://datasets/imagenet
      metadata_ttl: never
    /checkpoints:
      source: s3://runs/checkpoints
      write: back # for real runs, put cache.disks on a prepared disk: see docs/containers.md

credentials:
  envSecret: s3-credentials

warm:
  paths: [/data/imagenet]

nodeLabels:
  datasets:
    imagenet: /data/imagenet
