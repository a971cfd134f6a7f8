{{- if include "accel.hasDatasets" . }}
{{- $name := include "accel.name" . }}
{{- $global := include "accel.globalName" . }}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace $name }}
{{- range $role := list "node" "controller" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "accel.metadata" (list $ (print "-" $role)) | nindent 2 }}
  {{- if and (eq $role "node") $.Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml $.Values.serviceAccount.annotations | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "accel.metadata" (list $ (print "-" $role)) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ $role }}, namespace: {{ quote $.Release.Namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "accel.globalMetadata" (list $ $role) | nindent 2 }}
spec:
  policyName: {{ $global }}.{{ $role }}
  validationActions: [Deny]
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "accel.metadata" (list . "-node") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  - {apiGroups: [data.accel], resources: [nodecaches], verbs: [list, watch]}
  - {apiGroups: [data.accel], resources: [nodecaches/status], verbs: [patch]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "accel.globalMetadata" (list . "node") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [data.accel], apiVersions: ["*"], resources: [nodecaches/status], operations: [UPDATE]}
  matchConditions:
    - {name: from-a-node, expression: "request.userInfo.username == '{{ $account }}-node'"}
  validations:
    - message: accel may report only on the node that its pod runs on
      expression: {{ include "accel.isOwnNode" . | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "accel.metadata" (list . "-controller") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [data.accel], resources: [nodecaches], verbs: [list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "accel.globalMetadata" (list . "controller") | nindent 2 }}
rules:
  - {apiGroups: [data.accel], resources: [datasets], verbs: [list, watch, patch]} # for the finalizer
  - {apiGroups: [data.accel], resources: [dataloads], verbs: [list, watch]}
  - {apiGroups: [data.accel], resources: [datasets/status, dataloads/status], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "accel.globalMetadata" (list . "controller") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}.controller}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-controller, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "accel.globalMetadata" (list . "controller") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - {name: from-the-controller, expression: "request.userInfo.username == '{{ $account }}-controller'"}
  {{- include "accel.onlyLabels" (list "key.contains('.data.accel/')" "NAMESPACE.data.accel") | nindent 2 }}
{{- /* Whoever may view or edit a namespace may do so with its Datasets. */}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "accel.globalMetadata" (list $ $role) | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - {apiGroups: [data.accel], resources: [datasets, dataloads], verbs: [{{ $verbs }}]}
{{- end }}
{{- end }}
