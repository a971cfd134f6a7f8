# Prometheus alert rules for accel. They are a start, to be tuned to the site.
groups:
  - name: accel
    rules:
      - alert: AccelUploadsFail
        expr: accel_failed_uploads > 0
        for: 5m
        annotations:
          summary: "Files saved in {{ $labels.mount }} are only on this node; `accel status` says why"
      - alert: AccelUploadsLag
        expr: accel_oldest_pending_seconds > 1800
        annotations:
          summary: "A change in {{ $labels.mount }} has waited over 30 minutes to reach the source"
      - alert: AccelWritersWait
        expr: rate(accel_room_wait_seconds_total[15m]) > 0.1
        for: 15m
        annotations:
          summary: "Saves in {{ $labels.mount }} wait for room; enlarge the first disk, or save less often"
      - alert: AccelSourceFails
        expr: rate(accel_origin_errors_total[5m]) > 0
        for: 10m
        annotations:
          summary: "Requests to the source of {{ $labels.mount }} fail; run `accel doctor`"
      - alert: AccelReadersWait
        expr: rate(accel_data_wait_seconds_total[5m]) + rate(accel_metadata_wait_seconds_total[5m]) > 1
        for: 30m
        annotations:
          summary: "Readers of {{ $labels.mount }} keep waiting; `accel top` shows which"
      - alert: AccelMemberDown
        expr: max(accel_cluster_members_down) > 0
        for: 1m
        annotations:
          summary: "A node of the cluster does not answer; `accel status` names it"
      - alert: AccelClusterProblem
        expr: accel_cluster_problem > 0
        for: 10m
        annotations:
          summary: "The list of nodes cannot be renewed, or a node has not joined; see `accel status`"
