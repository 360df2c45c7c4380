//! A Slurm cluster of one node, from the system's packages. It needs root.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use crate::Service;

/// Slurm listens at the address of its host's name, so in their own namespace the daemons' host is `localhost`. The
/// shell is the first process of a PID namespace, whose end takes every daemon and job with it.
const DAEMONS: &str = "
    hostname localhost
    head -c 128 /dev/urandom >munge.key
    chmod 600 munge.key
    munged --foreground --force --key-file munge.key --socket \"$PWD/munge\" --pid-file munged.pid --seed-file seed &
    until [ -S munge ]; do sleep 0.1; done
    slurmctld -D &
    slurmd -D -N node";

/// The daemons and their jobs, all of which are killed on drop.
pub struct Slurm {
    _daemons: Service,
    folder: TempDir,
}

impl Slurm {
    /// Starts a node that claims `gpus` GPUs, with 8 CPUs and 32 GiB for each, and waits until it takes jobs.
    pub fn start(gpus: usize) -> Slurm {
        let folder =
            tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap();
        let listeners = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let [controller_port, node_port] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let (path, cpus, mebibytes) = (folder.path().display(), 8 * gpus, 32 * 1024 * gpus);
        let configuration = format!(
            "ClusterName=test
            SlurmctldHost=localhost(127.0.0.1)
            SlurmctldPort={controller_port}
            SlurmdPort={node_port}
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
            AuthInfo=socket={path}/munge
            StateSaveLocation={path}/state
            SlurmdSpoolDir={path}/spool
            SlurmctldPidFile={path}/slurmctld.pid
            SlurmdPidFile={path}/slurmd.pid
            MailProg=/bin/true
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            SelectType=select/cons_tres
            SchedulerParameters=batch_sched_delay=0,sched_interval=1
            SlurmdParameters=config_overrides
            GresTypes=gpu
            NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs={cpus} RealMemory={mebibytes} Gres=gpu:{gpus}
            PartitionName=all Nodes=node Default=YES\n"
        );
        fs::write(folder.path().join("slurm.conf"), configuration).unwrap();
        // Slurm counts a GPU only if it has a file, and any file will do.
        (0..gpus).for_each(|gpu| fs::write(folder.path().join(format!("gpu{gpu}")), "").unwrap());
        fs::write(folder.path().join("gres.conf"), format!("Name=gpu File={path}/gpu[0-{}]\n", gpus - 1))
            .unwrap();

        let command = |program| command_in(&folder, program);
        let mut unshare = command("unshare");
        unshare.args(["--uts", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", DAEMONS]);
        let mut daemons = Service::start(unshare.current_dir(&folder));
        daemons.wait_until(|_| {
            // Asked before its controller listens, a client waits for ten seconds.
            folder.path().join("slurmd.pid").exists()
                && command("sinfo").args(["--noheader", "--format=%t"]).output().unwrap().stdout == b"idle\n"
        });
        Slurm { _daemons: daemons, folder }
    }

    /// One of Slurm's programs, such as `sbatch`, with no environment but what leads it to this cluster.
    pub fn command(&self, program: &str) -> Command {
        command_in(&self.folder, program)
    }
}

fn command_in(folder: &TempDir, program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command.env("SLURM_CONF", folder.path().join("slurm.conf"));
    command
}
