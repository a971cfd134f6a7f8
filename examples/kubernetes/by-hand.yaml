# What the label data.accel/datasets adds to a pod, for a cluster with no MutatingAdmissionPolicy.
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
      env:
        - {name: ACCEL_DIR, value: /accel/run}
        - {name: LD_PRELOAD, value: "/datasets/.accel/libaccel.so:/datasets/.accel/libaccel-python.so"}
      volumeMounts:
        - {name: accel-datasets, mountPath: /datasets}
        - {name: accel-run, mountPath: /accel/run}
        - {name: accel-disk-0, mountPath: /accel/disk-0} # and so on, for each of cache.disks
  volumes:
    - name: accel-datasets
      csi: {driver: csi.accel, readOnly: true, volumeAttributes: {datasets: imagenet.checkpoints}}
    - {name: accel-run, csi: {driver: csi.accel, volumeAttributes: {content: run}}}
    - {name: accel-disk-0, csi: {driver: csi.accel, volumeAttributes: {content: disk-0}}}
