{{- if .Values.policy.mounts }}
{{- $policy := deepCopy .Values.policy -}}

{{- /* Helm reads a bare `off` as false. */ -}}
{{- range append (values $policy.mounts) $policy -}}
  {{- if eq (toString .bandwidth) "false" }}{{ $_ := set . "bandwidth" "off" }}{{ end -}}
{{- end -}}

{{- range $mount := $policy.mounts -}}
  {{- if not $mount.access -}}
    {{- $writable := has $mount.write (list "through" "back" "local") -}}
    {{- $_ := set $mount "access" (dict "group" $.Values.group "mode" (ternary "0770" "0750" $writable)) -}}
  {{- end -}}
{{- end -}}

{{- $ipv6 := eq .Values.ipFamily "IPv6" -}}
{{- $_ := set $policy "cache" (.Values.cache.disks | empty | ternary (omit .Values.cache "disks") .Values.cache) -}}
{{- $_ = set $policy "metrics" (dict "listen" (printf "%s:%d" (ternary "[::]" "" $ipv6) (int .Values.metrics.port))) -}}
{{- with .Values.cluster -}}
  {{- if .enabled -}}
    {{- $_ = set $policy "cluster" (dict
          "name" "${NODE_NAME}"
          "listen" (printf "%s:%d" (ternary "[${POD_IP}]" "${POD_IP}" $ipv6) (int .port))
          "dns" (printf "%s.%s.svc.%s:%d" (include "accel.name" $) $.Release.Namespace .domain (int .port))
          "secret_file" "/etc/accel/cluster/secret"
          "grace" .grace) -}}
  {{- end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "accel.metadata" (list . "") | nindent 2 }}
data:
  policy.yaml: |
    {{- toYaml $policy | nindent 4 }}
{{- else if not (include "accel.hasDatasets" .) }}
  {{- fail "policy.mounts is empty; add one, such as /data: {source: s3://bucket/prefix}, or set datasets.enabled" }}
{{- else if or .Values.warm.paths .Values.nodeLabels.datasets .Values.policy.rules .Values.metrics.serviceMonitor.enabled }}
  {{- fail "warm, nodeLabels, policy.rules and metrics.serviceMonitor are for policy.mounts, which is empty; a Dataset has rules, figures and a DataLoad" }}
{{- end }}
