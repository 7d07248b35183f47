apiVersion: v2
name: shepherd
description: Shepherd's nodes, and what they need to start runners in pods.
type: application
version: 1.0.0
kubeVersion: ">=1.27.0-0"
