apiVersion: v2
name: duplexd
description: A pool of duplexd servers that many agents share
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
