{{- if .Values.nodeLabels.datasets }}
{{- $name := print (include "accel.globalName" .) ".node-labels" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "accel.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "accel.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "accel.name" . }}, namespace: {{ quote .Release.Namespace }}}
---
# A role cannot narrow `patch` to one node, or to some labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "accel.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: from-the-daemonset
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "accel.name" . }}'
  {{- $prefix := .Values.nodeLabels.prefix }}
  {{- include "accel.onlyLabels" (list (printf "key.startsWith('%s/')" $prefix) $prefix) | nindent 2 }}
    - message: accel may label only the node that its pod runs on
      expression: {{ include "accel.isOwnNode" . | quote }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "accel.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
