apiVersion: v2
name: surmise
description: Surmise, a complex event processing server, as a cluster on an existing Kafka
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
