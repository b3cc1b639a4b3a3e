apiVersion: v2
name: sexton
description: Garbage collection, namespace deletion and quota usage, in place of kube-controller-manager's
type: application
version: 0.1.0
appVersion: "0.1.0"
