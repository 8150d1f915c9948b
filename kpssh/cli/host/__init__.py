"""`kpssh host`: one file a subcommand."""

from kpssh.cli.common.lazy import lazy_app

COMMANDS: dict[str, str] = {
    "adopt": "Take over workers that are already in the cluster.",
    "release": "Give adopted workers back.",
    "add": "Connect to hosts, and register them.",
    "import": "Register the hosts of an Ansible inventory, a CSV file or a list.",
    "rm": "Drain hosts, and remove them.",
    "warm": "Install on idle hosts ahead of demand.",
    "uninstall": "Remove what a profile installed.",
    "exec": "Run a command on hosts, waking them if need be.",
    "maintain": "Update hosts now, as a maintenance window would.",
    "wake": "Power hosts on, and keep them on.",
    "sleep": "Drain, halt and power off hosts, and keep them off.",
    "cycle": "Drain and halt hosts, then switch them off and on.",
    "auto": "Give hosts back to their power policy.",
    "park": "Drain hosts and take them out of the pool.",
    "unpark": "Put parked hosts back in the pool.",
    "harden": "Print a script that locks a host's login to signed scripts.",
}

app = lazy_app("kpssh.cli.host", COMMANDS, "Adopt, add, remove, park and power hosts.")
