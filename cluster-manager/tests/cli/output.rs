//! Readers of stdout and stderr that are slow, or that never read.

use std::{
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write},
    time::Duration,
};

use rustix::io::{ioctl_fionbio, ioctl_fionread};
use testkit::{Kubeconfig, Port, eventually, eventually_eq, eventually_ok, within};
use tokio::{net::TcpStream, task::spawn_blocking};

use crate::{members::Members, program::Program, server::Server};

const LOST_LOG_LINES: &str = "fleetwatch_log_lost_lines_total";

/// A pipe that is full of empty lines.
pub(crate) fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    ioctl_fionbio(&writer, true).unwrap();
    while writer.write(&[b'\n'; 512]).is_ok() {}
    ioctl_fionbio(&writer, false).unwrap();
    (reader, writer)
}

/// Starts `serve` with a log that no one reads, so that it cannot say where it listens.
async fn serve_unheard(members: &Members, stderr: PipeWriter) -> (Server, [Port; 2]) {
    let ports = [Port::reserve().unwrap(), Port::reserve().unwrap()];
    let [gateway, admin] = ports.each_ref().map(Port::address);
    let serve = members.program(&["serve", "cm"]).flag("--write-kubeconfig", members.written());
    let serve =
        serve.flag("--listen", gateway.to_string()).flag("--admin-listen", admin.to_string());
    let server = Server { running: serve.stderr(stderr).spawn(), gateway, admin };
    eventually_ok("the admin listener", || TcpStream::connect(admin)).await;
    eventually_eq("readiness", 200, || async { server.admin("/readyz").await.0 }).await;
    (server, ports)
}

#[tokio::test]
async fn a_full_stderr_holds_up_neither_reads_nor_probes_nor_a_stop() {
    let (members, (_unread, stderr)) = (Members::new().await, full_pipe());
    let (server, _ports) = serve_unheard(&members, stderr).await;
    assert!(members.kubectl().run(["get", "cm", "-A"]).await.contains("settings"));
    server.running.terminate().await.exited(0);
}

#[tokio::test]
async fn log_lines_that_do_not_fit_are_counted_and_the_log_tells_of_the_gap() {
    let (members, closed, (log, stderr)) =
        (Members::new().await, Port::reserve().unwrap(), full_pipe());
    // Each of these is logged once, with its long address.
    let url = format!("http://{}/{}", closed.address(), "x".repeat(2000));
    let dead: Vec<_> = (0..600).map(|n| Kubeconfig::new(&n.to_string(), &url)).collect();
    members.directory.write("dead.yaml", Kubeconfig::merge(&dead)).unwrap();
    let (server, _ports) = serve_unheard(&members, stderr).await;
    eventually("a loss", || server.metric(LOST_LOG_LINES), |lost| *lost > Some(0)).await;

    let find = || BufReader::new(log).lines().map(Result::unwrap).find(|l| l.contains("were lost"));
    assert!(within("the log", spawn_blocking(find)).await.unwrap().is_some());
}

#[tokio::test]
async fn the_last_error_waits_for_a_reader_that_is_behind() {
    for command in ["watch pods --until-synced", "watch pods --log-format json"] {
        let (mut log, stderr) = full_pipe();
        let watch = Program::new(command.split(' ')).stderr(stderr).spawn();
        // This is the reader's slowness. The command has failed long before.
        tokio::time::sleep(Duration::from_secs(2)).await;
        let text = within("the log", spawn_blocking(move || io::read_to_string(&mut log))).await;
        assert!(text.unwrap().unwrap().contains("there is no cluster to watch"), "{command}");
        watch.wait().await.exited(1);
    }
}

#[tokio::test]
async fn one_signal_ends_a_command_that_waits_for_its_reader() {
    let (mut reader, stdout) = full_pipe();
    let full = ioctl_fionread(&reader).unwrap();
    reader.read_exact(&mut [0; 4096]).unwrap();
    let crds = Program::new(["crds"]).stdout(stdout).spawn();
    let unread = || async { ioctl_fionread(&reader).unwrap() };
    eventually("its first bytes", unread, |unread| *unread > full - 4096).await;
    crds.terminate().await.exited(143);
}

#[tokio::test]
async fn a_watch_with_a_timeout_ends_though_no_one_reads() {
    let members = Members::new().await;
    let ((_out, stdout), (_err, stderr)) = (full_pipe(), full_pipe());
    let watch = || members.program(&["watch", "cm", "--timeout", "5s"]);
    let (without_stdout, without_stderr) =
        tokio::join!(watch().stdout(stdout).output(), watch().stderr(stderr).output());
    without_stdout.exited(1).said("standard output is not being read");
    assert!(without_stderr.exited(0).stdout.contains("settings"));
}
