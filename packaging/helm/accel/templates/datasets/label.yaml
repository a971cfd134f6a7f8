{{- /* Takes the root and the field that lists the containers. */}}
{{- define "accel.changedContainers" -}}
{{- $root := first . }}
{{- $type := print "Object.spec." (last .) -}}
object.spec.?{{ last . }}.orValue([]).filter(c, variables.only == [] || c.name in variables.only).map(c, {{ $type }}{
  name: c.name,
  env: [
    {{ $type }}.env{name: "ACCEL_DIR", value: "/accel/run"},
    {{ $type }}.env{name: "LD_PRELOAD", value: (
      c.?env.orValue([]).filter(e, e.name == "LD_PRELOAD" && has(e.value)).map(e, string(e.value))
      + ["/datasets/.accel/libaccel.so", "/datasets/.accel/libaccel-python.so"]).join(":")}
  ],
  volumeMounts: [
    {{- range $kind, $_ := omit (include "accel.directories" $root | fromYaml) "datasets" }}
    {{ $type }}.volumeMounts{name: "accel-{{ $kind }}", mountPath: "/accel/{{ $kind }}"},
    {{- end }}
    {{ $type }}.volumeMounts{name: "accel-datasets", mountPath: "/datasets"
      {{- if $root.Values.datasets.fuse }}, mountPropagation: "HostToContainer"{{ end }}}
  ]
})
{{- end }}

{{- $version := include "accel.mutatingVersion" . }}
{{- if and (include "accel.hasDatasets" .) $version }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "accel.globalMetadata" (list . "label") | nindent 2 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: data.accel/datasets, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: not-yet-changed # as the copy of a pod is
      expression: "!object.spec.?volumes.orValue([]).exists(v, v.name == 'accel-datasets')"
  variables:
    - name: names
      expression: string(object.metadata.labels['data.accel/datasets'])
    - name: only
      expression: >-
        string(object.metadata.?annotations[?'data.accel/containers'].orValue(''))
        .split(',').map(name, name.trim()).filter(name, name != '')
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: |
          Object{spec: Object.spec{
            volumes: [
              {{- range $kind, $_ := omit (include "accel.directories" . | fromYaml) "datasets" }}
              Object.spec.volumes{name: "accel-{{ $kind }}", csi: Object.spec.volumes.csi{
                driver: "csi.accel", volumeAttributes: {"content": "{{ $kind }}"}}},
              {{- end }}
              Object.spec.volumes{name: "accel-datasets", csi: Object.spec.volumes.csi{
                driver: "csi.accel", readOnly: true, volumeAttributes: {"datasets": variables.names}}}
            ],
            containers: {{ include "accel.changedContainers" (list . "containers") | indent 12 | trim }},
            initContainers: {{ include "accel.changedContainers" (list . "initContainers") | indent 12 | trim }},
            affinity: Object.spec.affinity{nodeAffinity: Object.spec.affinity.nodeAffinity{}}
          }}
    {{- $field := "preferredDuringSchedulingIgnoredDuringExecution" }}
    {{- $type := print "Object.spec.affinity.nodeAffinity." $field }}
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          (object.spec.?affinity.?nodeAffinity.?{{ $field }}.hasValue() ? [] :
            [JSONPatch{op: "add", path: "/spec/affinity/nodeAffinity/{{ $field }}", value: []}])
          {{- /* A node that holds nearly all of a Dataset gets the three weights together. */}}
          {{- range $percent, $weight := dict "0" 20 "49" 40 "89" 40 }}
          + variables.names.split('.').filter(name, name != '').map(name, JSONPatch{
            op: "add", path: "/spec/affinity/nodeAffinity/{{ $field }}/-",
            value: {{ $type }}{weight: {{ $weight }}, preference: {{ $type }}.preference{
              matchExpressions: [{{ $type }}.preference.matchExpressions{
                key: request.namespace + ".data.accel/" + name, operator: "Gt", values: ["{{ $percent }}"]}]}}})
          {{- end }}
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "accel.globalMetadata" (list . "label") | nindent 2 }}
spec:
  policyName: {{ include "accel.globalName" . }}.label
{{- end }}
