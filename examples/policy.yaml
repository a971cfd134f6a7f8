# The policy of `make demo`. The keys come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and a
# server other than Amazon's from AWS_ENDPOINT_URL.
mounts:
  /data/fashion:
    source: s3://datasets/fashion
