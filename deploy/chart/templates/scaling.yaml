apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ include "duplexd.metadata" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "duplexd.labels" . }}
{{- if .Values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{ include "duplexd.metadata" . }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name | quote }} }
  minReplicas: {{ .Values.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: { name: duplexd_calls_active }
        target:
          type: AverageValue
          averageValue: {{ mul .Values.maxCalls .Values.autoscaling.targetPercent 10 }}m
{{- end }}
