{{- if .Values.policy.mounts }}
{{- $name := include "accel.name" . -}}
{{- $directories := dict "run" .Values.runDir -}}
{{- range $number, $disk := .Values.cache.disks -}}
  {{- $_ := set $directories (print "disk-" $number) $disk.path -}}
{{- end -}}
{{- /* Those that make-directories sees to. It is never given the node's root. */ -}}
{{- $made := dict -}}
{{- range $volume, $path := $directories -}}
  {{- if not (or $.Values.claimDirectories (eq (dir $path) "/")) }}{{ $_ := set $made $volume $path }}{{ end -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "accel.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "accel.daemonLabels" . | nindent 6 }}
  {{- include "accel.updateStrategy" . | trim | nindent 2 }}
  template:
    metadata:
      labels:
        {{- include "accel.daemonLabels" . | nindent 8 }}
        {{- include "accel.podLabels" . | trim | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: acceld
        # What a running daemon cannot take up. The policy is left out: it applies live.
        checksum/restart: {{ list .Values.credentials.env .Values.cluster .Values.ipFamily | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "accel.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      {{- include "accel.placement" . | trim | nindent 6 }}
      {{- if .Values.claimDirectories }}
      initContainers:
        - name: claim-directories
          {{- include "accel.image" . | nindent 10 }}
          command:
            - /usr/local/libexec/accel/claim-directories
            - "{{ int .Values.user }}:{{ int .Values.group }}"
            - /run/accel
            {{- range .Values.cache.disks }}
            - {{ quote .path }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          {{- include "accel.smallResources" . | nindent 10 }}
          volumeMounts:
            {{- include "accel.nodeMounts" . | nindent 12 }}
      {{- else if $made }}
      initContainers:
        - name: make-directories
          {{- include "accel.container" . | nindent 10 }}
          command:
            - /usr/local/libexec/accel/make-directories
            {{- range $volume, $path := $made }}
            - {{ printf "/parents/%s=%s" $volume $path | quote }}
            {{- end }}
          {{- include "accel.smallResources" . | nindent 10 }}
          volumeMounts:
            {{- range $volume, $_ := $made }}
            - {name: {{ $volume }}-parent, mountPath: /parents/{{ $volume }}}
            {{- end }}
      {{- end }}
      containers:
        - name: acceld
          {{- include "accel.container" . | nindent 10 }}
          command: [acceld, -c, /etc/accel/policy/policy.yaml, --watch]
          env:
            - {name: ACCEL_DIR, value: /run/accel}
            {{- include "accel.nodeEnv" . | trim | nindent 12 }}
          {{- include "accel.credentialsEnv" . | trim | nindent 10 }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
            {{- if .Values.cluster.enabled }}
            - {name: peers, containerPort: {{ int .Values.cluster.port }}}
            {{- end }}
          startupProbe: # taking over a large disk tier can take minutes
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- include "accel.nodeMounts" . | nindent 12 }}
            - {name: tmp, mountPath: /tmp}
            - {name: policy, mountPath: /etc/accel/policy, readOnly: true}
            {{- if .Values.cluster.enabled }}
            - {name: cluster, mountPath: /etc/accel/cluster, readOnly: true}
            {{- end }}
            {{- include "accel.ownMounts" . | trim | nindent 12 }}
        {{- with .Values.nodeLabels.datasets }}
        - name: label-node
          {{- include "accel.container" $ | nindent 10 }}
          command:
            - /usr/local/libexec/accel/label-node
            - {{ include "accel.globalName" $ }}
            - "{{ int $.Values.nodeLabels.intervalSeconds }}"
            {{- range $dataset, $path := . }}
            - {{ printf "%s/%s=%s" $.Values.nodeLabels.prefix $dataset $path | replace "$" "$$" | quote }}
            {{- end }}
          env:
            - {name: ACCEL_DIR, value: /run/accel}
            - {{ include "accel.nodeName" $ | indent 14 | trim }}
          {{- include "accel.smallResources" $ | nindent 10 }}
          volumeMounts:
            - {name: run, mountPath: /run/accel, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        {{- end }}
      volumes:
        {{- range $volume, $path := $directories }}
        {{- if hasKey $made $volume }}
        - name: {{ $volume }}-parent
          hostPath: {path: {{ dir $path | quote }}, type: Directory}
        - name: {{ $volume }} # a type would be checked before the init container has made it
          hostPath: {path: {{ quote $path }}}
        {{- else }}
        - name: {{ $volume }}
          hostPath: {path: {{ quote $path }}, type: {{ ternary "DirectoryOrCreate" "Directory" $.Values.claimDirectories }}}
        {{- end }}
        {{- end }}
        - name: tmp
          emptyDir: {}
        - name: policy
          configMap: {name: {{ $name }}}
        {{- include "accel.secretVolumes" . | trim | nindent 8 }}
        {{- if .Values.nodeLabels.datasets }}
        {{- include "accel.tokenVolume" . | nindent 8 }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
