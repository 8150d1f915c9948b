#!/bin/bash
# A stand-in for nodeadm. It checks its arguments, has backend.py check its NodeConfig and play SSM, and
# starts the real kubelet from a unit shaped like nodeadm's. Each call is added to /var/log/nodeadm-calls.
set -euo pipefail
backend=@BACKEND@ kubelet_url=@KUBELET@
tracker=/opt/nodeadm/tracker registration=/var/lib/amazon/ssm/registration

fail() {
  echo "nodeadm: $*" >&2
  exit 1
}

# ask PATH CONFIG. The reply is a tar archive of the files that the step writes.
ask() {
  local reply
  reply=$(mktemp)
  curl -sS --fail-with-body -o "$reply" --data-binary "@$2" "$backend$1" 2>/dev/null || fail "$(cat "$reply")"
  tar -C / -xf "$reply"
}

put_units() {
  printf '%s\n' '[Service]' 'ExecStart=/bin/sleep infinity' '[Install]' 'WantedBy=multi-user.target' \
    >/etc/systemd/system/amazon-ssm-agent.service
  # shellcheck disable=SC2016
  printf '%s\n' '[Unit]' Requires=containerd.service After=containerd.service '[Service]' Restart=on-failure \
    EnvironmentFile=/etc/eks/kubelet/environment KillMode=process \
    'ExecStart=/opt/nodeadm/kubelet --config /etc/kubernetes/kubelet/config.json --kubeconfig /var/lib/kubelet/kubeconfig $NODEADM_KUBELET_ARGS $KUBELET_EXTRA_ARGS' \
    '[Install]' WantedBy=multi-user.target >/etc/systemd/system/kubelet.service
  # The lab's disk is as full as this machine's, which must not evict anything.
  # shellcheck disable=SC2016
  printf '%s\n' '#!/bin/bash' 'exec /usr/bin/kubelet "${@/available<10%/available<1Mi}"' >/opt/nodeadm/kubelet
  chmod +x /opt/nodeadm/kubelet
}

install() {
  [[ ${source:-distro} != distro ]] || ! grep -q '^ID="rhel"' /etc/os-release || fail 'RHEL has no containerd'
  [[ $version && $provider == ssm && $region ]] || fail 'install needs a version, a provider and a region'
  mkdir -p /opt/nodeadm
  curl -fsS -o /usr/bin/kubelet "$kubelet_url"
  chmod +x /usr/bin/kubelet
  put_units
  echo "$version" >$tracker
}

init() {
  [[ $config == file:///* ]] || fail '--config-source needs a file:// URL'
  config=${config#file://}
  [[ $(stat -c %a "$config") == 600 ]] || fail 'others can read the NodeConfig'
  [[ -e $registration ]] || ask /ssm/register "$config"
  systemctl -q enable --now amazon-ssm-agent
  ask "/eks/configure/$(grep -o 'mi-[0-9a-f]*' $registration)" "$config"
  grep -q SystemdCgroup /etc/containerd/config.toml ||
    printf '%s\n' '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]' \
      'runtime_type = "io.containerd.runc.v2"' 'options = {SystemdCgroup = true}' >>/etc/containerd/config.toml
  [[ ,$skip, != *,run,* ]] || return 0
  systemctl daemon-reload
  systemctl -q enable containerd kubelet
  systemctl restart containerd kubelet
  [[ ! -e /etc/nodeadm-fails-late ]] || fail 'told to fail after the kubelet has started'
}

upgrade() {
  [[ $version && -e $registration ]] || fail 'upgrade needs a version and a registered host'
  echo "$version" >$tracker
  init
}

uninstall() {
  ! systemctl -q is-active kubelet || fail 'the node is not drained'
  [[ ! -e $registration ]] || ask /ssm/deregister $registration
  systemctl -q disable --now amazon-ssm-agent
  rm -rf /opt/nodeadm /usr/bin/kubelet $registration /etc/eks /etc/systemd/system/{kubelet,amazon-ssm-agent}.service
  systemctl daemon-reload
}

command=$1 version='' provider='' region='' config='' skip=''
shift
[[ $command != install && $command != upgrade ]] || { version=$1 && shift; }
while (($#)); do
  case $command$1 in
    install--credential-provider) provider=$2 ;;
    install--containerd-source) source=$2 ;;
    install--region) region=$2 ;;
    init--config-source | upgrade--config-source) config=$2 ;;
    init--skip | upgrade--skip | uninstall--skip) skip=${skip:+$skip,}$2 ;;
    *) fail "$command has no argument $1" ;;
  esac
  shift 2
done
echo "$command${version:+ $version}${skip:+ --skip $skip}" >>/var/log/nodeadm-calls
[[ $command == install || -e $tracker ]] || exit 0 # as the real one does
case $command in
  install) install ;;
  init) init ;;
  upgrade) upgrade ;;
  uninstall) uninstall ;;
  *) fail "there is no command $command" ;;
esac
