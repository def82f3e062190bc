apiVersion: v2
name: idlefirst
description: Idle pods go first, busy pods finish, and nodes are held only while work runs
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [autoscaling, karpenter, cluster-autoscaler, graceful-shutdown]
