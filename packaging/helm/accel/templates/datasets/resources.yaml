{{- /* Takes the root, the kind and its plural. Removing a definition would delete its objects. */}}
{{- define "accel.resource" -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ last . }}.data.accel
  annotations: {helm.sh/resource-policy: keep}
  labels:
    {{- include "accel.labels" (first .) | nindent 4 }}
spec:
  group: data.accel
  scope: Namespaced
  names: {kind: {{ index . 1 }}, plural: {{ last . }}}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
{{- end }}

{{- define "accel.nameSchema" -}}
type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
{{- end }}

{{- define "accel.sourceDefaults" -}}
secretRef:
  description: A Secret in this namespace with the credentials.
  type: object
  required: [name]
  properties:
    name: {type: string, maxLength: 253, pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"}
write:
  description: When what pods write reaches the source. Without it, they cannot write.
  type: string
  enum: ["off", through, back, local]
{{- end }}

{{- define "accel.affinitySchema" -}}
type: object
required: [required]
properties:
  required:
    type: object
    required: [nodeSelectorTerms]
    properties:
      nodeSelectorTerms:
        type: array
        minItems: 1
        maxItems: 16
        items:
          type: object
          required: [matchExpressions]
          properties:
            matchExpressions:
              type: array
              minItems: 1
              maxItems: 16
              items:
                type: object
                required: [key, operator]
                properties:
                  key: {type: string, maxLength: 317}
                  operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist, Gt, Lt]}
                  values: {type: array, maxItems: 256, items: {type: string, maxLength: 63}}
{{- end }}

{{- define "accel.lastColumns" -}}
- {name: Phase, type: string, jsonPath: .status.phase}
- {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
- {name: Message, type: string, jsonPath: ".status.conditions[0].message", priority: 1}
{{- end }}

{{- if include "accel.hasDatasets" . }}
{{ include "accel.resource" (list . "Dataset" "datasets") }}
      additionalPrinterColumns:
        - {name: Total size, type: string, jsonPath: .status.totalSize}
        - {name: Files, type: integer, jsonPath: .status.files, priority: 1}
        - {name: Cached, type: string, jsonPath: .status.cached}
        - {name: Percent, type: string, jsonPath: .status.cachedPercent}
        - {name: Hit ratio, type: string, jsonPath: .status.hitRatio}
        - {name: Nodes, type: integer, jsonPath: .status.nodes, priority: 1}
        {{- include "accel.lastColumns" . | nindent 8 }}
      schema:
        openAPIV3Schema:
          description: Remote storage that the namespace's pods find at /datasets/NAME.
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: { {{- include "accel.nameSchema" . -}} }
            spec:
              type: object
              required: [sources]
              properties:
                sources:
                  type: array
                  minItems: 1
                  maxItems: 16
                  x-kubernetes-validations:
                    - message: give each of several sources a name of its own
                      rule: >-
                        size(self) == 1
                        || self.all(a, has(a.name) && self.exists_one(b, has(b.name) && b.name == a.name))
                  items:
                    type: object
                    required: [url]
                    properties:
                      url: {description: "Such as s3://BUCKET/PREFIX.", type: string, maxLength: 2048}
                      name:
                        description: The directory in the Dataset that shows this source.
                        type: string
                        maxLength: 63
                        pattern: "^[A-Za-z0-9][-_.A-Za-z0-9]*$"
                      endpoint: {description: The URL of the store., type: string, maxLength: 2048}
                      options:
                        description: Keys of a policy's mount, such as metadata_ttl and region.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      {{- include "accel.sourceDefaults" . | nindent 22 }}
                {{- include "accel.sourceDefaults" . | nindent 16 }}
                fuse: {description: Also make it a kernel mount., type: boolean}
                rules:
                  description: As in a policy, with paths that start at the Dataset's top.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    properties:
                      path: {type: string, maxLength: 1024}
                      pin: {type: boolean}
                      warm: {type: boolean}
                      ttl: {x-kubernetes-int-or-string: true}
                      quota: {x-kubernetes-int-or-string: true}
                      replicas: {type: integer}
                      mmap: {type: string, enum: [auto, eager]}
                      syncEvery: {x-kubernetes-int-or-string: true}
                nodeAffinity:
                  description: The nodes that cache it.
                  {{- include "accel.affinitySchema" . | nindent 18 }}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
{{ include "accel.resource" (list . "DataLoad" "dataloads") }}
      additionalPrinterColumns:
        - {name: Dataset, type: string, jsonPath: .spec.dataset}
        - {name: Loaded, type: string, jsonPath: .status.loaded}
        - {name: Progress, type: string, jsonPath: .status.progress}
        - {name: Duration, type: string, jsonPath: .status.duration}
        - {name: Next, type: string, jsonPath: .status.nextTime, priority: 1}
        {{- include "accel.lastColumns" . | nindent 8 }}
      schema:
        openAPIV3Schema:
          description: Loads a Dataset into the cache, once or on a schedule.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [dataset]
              properties:
                dataset: { {{- include "accel.nameSchema" . -}} }
                paths:
                  description: In the Dataset. Without any, all of it is loaded.
                  type: array
                  maxItems: 32
                  items: {type: string, maxLength: 1024}
                schedule: {description: "As in a crontab, in UTC.", type: string, maxLength: 256}
                metadataOnly: {description: Load names and sizes alone., type: boolean}
                everyNode: {description: Load all of it on each node., type: boolean}
                nodeAffinity:
                  description: Narrows the Dataset's.
                  {{- include "accel.affinitySchema" . | nindent 18 }}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
{{ include "accel.resource" (list . "NodeCache" "nodecaches") }}
      schema:
        openAPIV3Schema:
          description: What accel's controller asks of a node, and what the node reports.
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end }}
