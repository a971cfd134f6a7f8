# Two Datasets and a pod that trains on them, at the `restricted` level. The namespace needs a Secret
# s3-credentials with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Replace TRAINING_IMAGE with yours.
apiVersion: data.accel/v1alpha1
kind: Dataset
metadata: {name: imagenet}
spec:
  sources: [{url: s3://datasets/imagenet}]
  secretRef: {name: s3-credentials}
---
apiVersion: data.accel/v1alpha1
kind: Dataset
metadata: {name: checkpoints}
spec:
  sources: [{url: s3://runs/checkpoints}]
  secretRef: {name: s3-credentials}
  write: back
---
apiVersion: v1
kind: Pod
metadata:
  name: train
  labels: {data.accel/datasets: imagenet.checkpoints}
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: train
      image: TRAINING_IMAGE
      command: [python, train.py, /datasets/imagenet, /datasets/checkpoints]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
