{{- if include "accel.hasDatasets" . }}
{{- $name := include "accel.name" . }}
{{- $own := .Values.datasets }}
{{- $directories := include "accel.directories" . | fromYaml }}
{{- $sizes := list .Values.cache.memory }}
{{- range .Values.cache.disks }}{{ $sizes = append $sizes .size }}{{ end }}
{{- range $sizes }}
  {{- if and (kindIs "string" .) (not (regexMatch "^(?i)[0-9]+(\\.[0-9]+)? ?([kmgtp]i?)?b?$" .)) }}
    {{- fail (printf "cache: namespaces share the tiers, so give a size such as 2GiB in place of %q" .) }}
  {{- end }}
{{- end }}
{{- $trusted := dict }}
{{- range $space, $allowed := $own.allow.namespaces }}
  {{- if $allowed.identity }}{{ $_ := set $trusted $space (dict "identity" true) }}{{ end }}
{{- end }}
{{- $socket := "/registry/csi.accel.sock" }}
{{- $settings := dict "account" "/root/account" "socket" $socket "directories" $directories "cache" .Values.cache
      "allow" (dict "namespaces" $trusted) "firstUser" (int $own.firstUser) "group" (int .Values.group)
      "reportSeconds" (int $own.reportSeconds) }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.accel
  labels:
    {{- include "accel.labels" . | nindent 4 }}
    security.openshift.io/csi-ephemeral-volume-profile: restricted
spec:
  attachRequired: false
  podInfoOnMount: true # the pod's namespace decides what it gets
  fsGroupPolicy: None
  volumeLifecycleModes: [Ephemeral, Persistent]
{{- if .Values.cluster.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "accel.metadata" (list . "-node") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "accel.componentLabels" (list . "node") | nindent 4 }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "accel.metadata" (list . "-node") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "accel.componentLabels" (list . "node") | nindent 6 }}
  {{- include "accel.updateStrategy" . | trim | nindent 2 }}
  template:
    metadata:
      labels:
        {{- include "accel.componentLabels" (list . "node") | nindent 8 }}
        {{- include "accel.podLabels" . | trim | nindent 8 }}
      annotations:
        checksum/restart: {{ list .Values.credentials.env .Values.cluster | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "accel.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}-node
      {{- include "accel.placement" . | trim | nindent 6 }}
      containers:
        - name: node
          {{- include "accel.image" . | nindent 10 }}
          command: [accel-kube, node]
          terminationMessagePolicy: FallbackToLogsOnError
          # Root makes links in the kubelet's directory, and runs each daemon as a user of its own.
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- if $own.fuse }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID]}
            {{- end }}
          env:
            - {{ include "accel.settings" (list . $settings) | indent 14 | trim }}
            {{- include "accel.nodeEnv" . | trim | nindent 12 }}
          {{- include "accel.credentialsEnv" . | trim | nindent 10 }}
          readinessProbe:
            exec: {command: [test, -S, {{ $socket }}]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- range $kind, $_ := $directories }}
            - name: {{ $kind }}
              mountPath: /accel/{{ $kind }}
              {{- if and $own.fuse (eq $kind "datasets") }}
              mountPropagation: Bidirectional
              {{- end }}
            {{- end }}
            - {name: pods, mountPath: {{ print $own.kubeletDir "/pods" | quote }}}
            - {name: registry, mountPath: {{ dir $socket }}}
            - {name: links, mountPath: /datasets}
            - {name: token, mountPath: /root/account, readOnly: true}
            {{- if .Values.cluster.enabled }}
            - {name: cluster, mountPath: /root/cluster, readOnly: true}
            {{- end }}
            {{- include "accel.ownMounts" . | trim | nindent 12 }}
      volumes:
        {{- range $kind, $path := $directories }}
        - name: {{ $kind }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
        - name: pods
          hostPath: {path: {{ print $own.kubeletDir "/pods" | quote }}, type: Directory}
        - name: registry
          hostPath: {path: {{ print $own.kubeletDir "/plugins_registry" | quote }}, type: Directory}
        - name: links
          emptyDir: {}
        {{- include "accel.tokenVolume" . | nindent 8 }}
        {{- include "accel.secretVolumes" . | trim | nindent 8 }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
