apiVersion: v2
name: accelscope
description: Offers accelerators and slices of them to pods, and reports each pod's use
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
