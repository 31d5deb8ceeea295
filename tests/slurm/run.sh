#!/usr/bin/env bash
# Runs the whole workflow on a real one-node Slurm, which lives and dies with this script.
# It needs root, Debian's slurmctld, slurmd, slurm-client and iproute2, and qeflow's `slurm` extra.
#   sudo PYTHON=.venv/bin/python tests/slurm/run.sh
set -euo pipefail
if [[ ${1:-} != inside ]]; then
    exec unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$0" inside
fi

state=$(mktemp -d)
hostname node
ip link set lo up
ip link add cluster type veth peer name peer  # Slurm wants an address besides the loopback
ip address add 10.0.0.1/24 dev cluster
ip link set cluster up
ip link set peer up
echo "127.0.0.1 localhost node" > "$state/hosts"
mount --bind "$state/hosts" /etc/hosts
mount -t tmpfs tmpfs /etc/slurm  # the plugin ignores SLURM_CONF

echo "Name=gpu File=/dev/zero" > /etc/slurm/gres.conf
cat > /etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=node
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MinJobAge=86400
GresTypes=gpu
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
NodeName=node CPUs=16 RealMemory=256000 Gres=gpu:1
PartitionName=main Nodes=node Default=YES
CONF
slurmctld
slurmd
timeout 60 bash -c 'until [[ $(sinfo -h -o %t) == idle ]]; do sleep 1; done'

cd "$(dirname "$0")/../.."
QEFLOW_TEST_SLURM=1 "${PYTHON:-python3}" -m pytest tests/workflow/test_slurm.py --basetemp "$state/tests"
