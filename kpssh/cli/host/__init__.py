"""`kpssh host`: one file a subcommand."""

from kpssh.cli.common.lazy import lazy_app

SECTIONS = {
    "Add and remove": {
        "adopt": "Take over workers that are already in the cluster.",
        "release": "Give adopted workers back.",
        "add": "Connect to hosts, and register them.",
        "import": "Register the hosts of an Ansible inventory, a CSV file or a list.",
        "rm": "Drain hosts, and remove them.",
    },
    "Power and park": {
        "wake": "Power hosts on, and keep them on.",
        "sleep": "Drain, halt and power off hosts, and keep them off.",
        "auto": "Give hosts back to their power policy.",
        "cycle": "Drain and halt hosts, then switch them off and on.",
        "park": "Drain hosts and take them out of the pool.",
        "unpark": "Put parked hosts back in the pool.",
    },
    "Work on hosts": {
        "exec": "Run a command on hosts, waking them if need be.",
        "maintain": "Update hosts now, as a maintenance window would.",
        "warm": "Install on idle hosts ahead of demand.",
        "uninstall": "Remove what a profile installed.",
        "harden": "Print a script that locks a host's login to signed scripts.",
    },
}

app = lazy_app("kpssh.cli.host", SECTIONS, "Adopt, add, remove, park and power hosts.")
