{{/* Takes the root and "node" or "controller". */}}
{{- define "accel.componentLabels" -}}
{{ include "accel.identity" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and a suffix, for an object that has no namespace. */}}
{{- define "accel.globalMetadata" -}}
name: {{ include "accel.globalName" (first .) }}.{{ last . }}
labels:
  {{- include "accel.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The node's directories, by the content of their volumes. They lie beside those of the daemon
     for policy.mounts and not in them, since pods mount those. */}}
{{- define "accel.directories" -}}
datasets: {{ print .Values.datasets.kubeletDir "/plugins/csi.accel" | quote }}
run: {{ print .Values.runDir "-datasets" | quote }}
{{- range $number, $disk := .Values.cache.disks }}
disk-{{ $number }}: {{ print $disk.path "-datasets" | quote }}
{{- else }}
  {{- fail "cache.disks is empty, and Datasets need a disk; name one, or set datasets.enabled to false" }}
{{- end }}
{{- end }}

{{/* The variable from which accel-kube takes its settings. Takes the root and those of one role. */}}
{{- define "accel.settings" -}}
{{- $root := first . -}}
{{- $settings := merge (last .) (dict "namespace" $root.Release.Namespace "fuse" $root.Values.datasets.fuse) -}}
{{- with $root.Values.cluster -}}
  {{- if .enabled -}}
    {{- $dns := printf "%s-node.%s.svc.%s" (include "accel.name" $root) $root.Release.Namespace .domain -}}
    {{- $_ := set $settings "cluster" (dict "dns" $dns "grace" .grace) -}}
  {{- end -}}
{{- end -}}
name: ACCEL_SETTINGS
value: {{ toJson $settings | replace "$" "$$" | quote }}
{{- end }}

{{/* Empty if the cluster has no MutatingAdmissionPolicy. */}}
{{- define "accel.mutatingVersion" -}}
{{- $found := "" -}}
{{- range list "v1beta1" "v1" -}}
  {{- $version := print "admissionregistration.k8s.io/" . -}}
  {{- if $.Capabilities.APIVersions.Has (print $version "/MutatingAdmissionPolicy") }}{{ $found = $version }}{{ end -}}
{{- end -}}
{{ $found }}
{{- end }}
