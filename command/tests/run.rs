//! `tiercoll run`, on stand-ins for MPI libraries and plugins. The programs print the variables that they got.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use tempfile::TempDir;

const PROGRAM: &str = r#"
#include <stdio.h>
#include <stdlib.h>
static const char *get(const char *name) { return getenv(name) ? getenv(name) : ""; }
int main(void) { printf("%s|%s", get("LD_PRELOAD"), get("OMPI_MCA_mca_base_component_path")); }
"#;

/// A folder with the command and its plugins. It is within the build's, so that the command can be linked there.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::hard_link(env!("CARGO_BIN_EXE_tiercoll"), site.0.path().join("tiercoll")).unwrap();
        fs::create_dir(site.0.path().join("openmpi")).unwrap();
        site.compile("libtiercoll_preload.so", "", &["-shared"]);
        site.compile("openmpi/mca_coll_tiercoll.so", "", &["-shared"]);
        site
    }

    fn compile(&self, output: &str, source: &str, flags: &[&str]) {
        fs::write(self.0.path().join("source.c"), source).unwrap();
        let mut compiler = Command::new("cc");
        compiler.current_dir(&self.0).args(["source.c", "-fPIC", "-Wl,--no-as-needed", "-o", output]);
        assert!(compiler.args(flags).status().unwrap().success());
    }

    /// Makes `./app`, linked with libraries that each define some variables.
    fn link(&self, libraries: &[(&str, &str)]) {
        let mut flags = vec!["-Wl,-rpath,$ORIGIN"];
        for (name, variables) in libraries {
            self.compile(name, &format!("int {variables};"), &["-shared", &format!("-Wl,-soname,{name}")]);
            flags.push(name);
        }
        self.compile("app", PROGRAM, &flags);
    }

    /// Runs `./app` as a rank, and gives its status, output and errors, with `.` for this folder.
    fn run(&self, variables: &[(&str, &str)]) -> (i32, String, String) {
        let folder = self.0.path().canonicalize().unwrap();
        let mut command = Command::new(folder.join("tiercoll"));
        command.current_dir(&folder).args(["run", "./app", "--help"]).env_clear().env("PMI_RANK", "0");
        let Output { status, stdout, stderr } = command.envs(variables.iter().copied()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().replace(folder.to_str().unwrap(), ".");
        (status.code().unwrap(), text(stdout), text(stderr))
    }
}

#[test]
fn each_mpi_gets_its_own_plugin() {
    let (preload, component) = ("./libtiercoll_preload.so|", "|./openmpi:SYSTEM_DEFAULT:USER_DEFAULT");
    let open_mpi = ("libmpi.so.40.30.4", "PMPI_Init, ompi_mpi_comm_world");
    let site = Site::new();
    for (libraries, expected) in [
        (&[open_mpi, ("libopen-pal.so.40", "mca_dl_dlopen_component")][..], component),
        (&[open_mpi, ("libopen-pal.so.40", "opal_dl")], preload),
        (&[("libmpich.so.12", "PMPI_Init, MPIR_Dup_fn")], preload),
        (&[("libmpi_abi.so.1", "PMPI_Init, PMPI_Abi_get_version")], preload),
    ] {
        site.link(libraries);
        assert_eq!(site.run(&[]), (0, expected.into(), String::new()), "{libraries:?}");
    }
}

#[test]
fn a_script_gets_both_and_keeps_what_was_set() {
    let site = Site::new();
    site.compile("profiler.so", "", &["-shared"]);
    site.compile("inner", PROGRAM, &[]);
    site.compile("app", PROGRAM, &[]);
    // A child writes the script, since a descriptor of ours that is open on it could make its start fail.
    let write = r"printf '#!/bin/sh\nexec ./tiercoll run ./inner\n' >app";
    assert!(Command::new("sh").current_dir(&site.0).args(["-c", write]).status().unwrap().success());
    let set = [("LD_PRELOAD", "./profiler.so"), ("OMPI_MCA_mca_base_component_path", "/site")];
    let expected = "./profiler.so:./libtiercoll_preload.so|./openmpi:/site";
    assert_eq!(site.run(&set), (0, expected.into(), String::new()));
}

#[test]
fn it_says_why_a_program_runs_without_tiercoll() {
    let site = Site::new();
    let runs_without = |why: &str| {
        let (status, output, errors) = site.run(&[]);
        assert_eq!((status, output.as_str()), (0, "|"));
        assert!(errors.contains("./app runs without tiercoll") && errors.contains(why), "{errors}");
    };
    site.compile("app", &format!("{PROGRAM} int PMPI_Init;"), &[]);
    runs_without("has its MPI linked in");
    site.link(&[("libmpi.so.1", "PMPI_Init")]);
    runs_without("libmpi.so.1 is of no MPI family");
    site.link(&[("libmpi.so.12", "PMPI_Init, MPIR_Dup_fn")]);
    fs::remove_file(site.0.path().join("libtiercoll_preload.so")).unwrap();
    runs_without("./libtiercoll_preload.so is missing");
    runs_without("make install PREFIX=");
}

#[test]
fn bad_settings_and_programs_stop_it() {
    let site = Site::new();
    assert_eq!(site.run(&[]).0, 127);
    site.link(&[]);
    let (status, output, errors) = site.run(&[("TIERCOLL_RULES", "alreduce:@host")]);
    assert!(status == 1 && output.is_empty() && errors.contains("TIERCOLL_RULES"), "{errors}");
    fs::set_permissions(site.0.path().join("app"), fs::Permissions::from_mode(0o644)).unwrap();
    assert_eq!(site.run(&[]).0, 126);
}

#[test]
fn it_starts_local_ranks_and_ends_them_with_the_first_that_fails() {
    let site = Site::new();
    let launch = |words: &[&str]| {
        let mut command = Command::new(site.0.path().join("tiercoll"));
        let output = command.current_dir(&site.0).args(["run", "-n", "3"]).args(words).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (succeeded, said) =
        launch(&["sh", "-c", "echo $TIERCOLL_RANK/$TIERCOLL_RANKS/${#TIERCOLL_UNIQUE_ID}"]);
    assert!(succeeded && ["0/3/84", "1/3/84", "2/3/84"].iter().all(|line| said.contains(line)), "{said}");

    let start = std::time::Instant::now();
    let (succeeded, said) = launch(&["sh", "-c", "[ $TIERCOLL_RANK = 1 ] && exit 7; exec sleep 100"]);
    assert!(!succeeded && said.contains("rank 1 ended with exit status: 7"), "{said}");
    assert!(start.elapsed().as_secs() < 100);

    let (succeeded, said) = launch(&["./tiercoll", "info", "--settings"]);
    let is_id = |word: &str| word.len() >= 32;
    assert!(succeeded && said.contains("(secret)"), "{said}");
    assert!(!said.split(|letter: char| !letter.is_ascii_hexdigit()).any(is_id), "{said}");

    site.link(&[("libmpich.so.12", "PMPI_Init, MPIR_Dup_fn")]);
    assert!(launch(&["./app"]).1.contains("use `mpirun -np 3 tiercoll run ./app`"));
    assert!(launch(&["./absent"]).1.contains("cannot run ./absent"));
}
