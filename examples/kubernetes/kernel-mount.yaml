# A pod of any image, with no library, that uses Datasets which have `fuse: true`.
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: train
      image: TRAINING_IMAGE
      command: [python, train.py, /datasets/imagenet, /datasets/checkpoints]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: # with the propagation, it also gets kernel mounts that are made later
        - {name: datasets, mountPath: /datasets, mountPropagation: HostToContainer}
  volumes:
    - name: datasets # readOnly covers the names, and not the kernel mounts below them
      csi: {driver: csi.accel, readOnly: true, volumeAttributes: {datasets: imagenet.checkpoints}}
