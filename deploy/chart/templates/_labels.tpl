{{- define "duplexd.labels" -}}
{ app.kubernetes.io/name: duplexd, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
{{- end }}

{{- define "duplexd.metadata" -}}
{ name: {{ .Release.Name | quote }}, labels: {{ include "duplexd.labels" . }} }
{{- end }}
