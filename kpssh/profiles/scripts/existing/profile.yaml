summary: A worker that kubeadm, k3s, RKE2 or k0s has joined. It only stops and starts the worker's own unit
