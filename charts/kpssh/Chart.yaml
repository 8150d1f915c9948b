apiVersion: v2
name: kpssh
description: An agentless Kubernetes autoscaler for machines that already exist
type: application
version: 0.2.0
appVersion: "0.2.0"
# The CRDs check addresses with CEL's isIP.
kubeVersion: ">=1.31.0-0"
keywords: [autoscaling, bare-metal, karpenter, ssh]
