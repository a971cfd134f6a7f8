# Spark writes through the gateway, and training reads the same mount; see docs/hadoop.md.
cache:
  disks: [{path: "${CACHE_DIR:-/var/cache/accel}", size: 1GiB}]
mounts:
  /features: {source: s3://runs/features, write: back}
gateway:
  listen: "127.0.0.1:9479"
  keys:
    - {id: spark, secret_file: "${SPARK_KEY:-/etc/accel/spark.key}"}
