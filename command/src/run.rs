//! `tiercoll run`: starts an MPI program with tiercoll loaded, or the local ranks of a program without MPI.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use tiercoll::Settings;
use tiercoll::settings::launcher_rank;
use tiercoll::text::{printable, say};

use super::Outcome;
use super::linkage::{Linkage, Mpi};

const COMPONENT: &str = "openmpi/mca_coll_tiercoll.so";
const PRELOAD: &str = "libtiercoll_preload.so";
const COMPONENT_PATH: &str = "OMPI_MCA_mca_base_component_path";

/// What to run.
#[derive(clap::Args)]
pub struct Arguments {
    /// Start this many ranks on this host, of a program that uses tiercoll's own API
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u16).range(1..=4096))]
    ranks: Option<u16>,
    /// The program and its arguments, as in `mpirun -np 4 tiercoll run ./app input`
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Becomes the program. Where tiercoll cannot be loaded, it says why and runs the program all the same.
pub fn main(Arguments { ranks, command }: Arguments) -> Outcome {
    let settings = Settings::from_env()?;
    let (name, mut program) = (printable(&command[0].to_string_lossy()), Command::new(&command[0]));
    if let Some(ranks) = ranks {
        let path = which::which(&command[0]).map_err(|error| format!("cannot run {name}: {error}"))?;
        // Its copies would each be an MPI job of one rank.
        if !matches!(Linkage::of(&path).mpi, Mpi::Unseen | Mpi::Static) {
            return Err(
                format!("{name} is an MPI program: use `mpirun -np {ranks} tiercoll run {name}`").into()
            );
        }
        return super::ranks::local(&command, ranks.into(), settings);
    }
    program.args(&command[1..]);
    if let Ok(path) = which::which(&command[0]) {
        match environment(&Linkage::of(&path)) {
            Ok(variables) => drop(program.envs(variables)),
            Err(why) => say(format_args!("{name} runs without tiercoll: {why}")),
        }
    }
    let error = program.exec();
    say(format_args!("cannot run {name}: {error}"));
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

/// The variables that load tiercoll into a program.
fn environment(linkage: &Linkage) -> Result<Vec<(&'static str, OsString)>, String> {
    match &linkage.mpi {
        Mpi::Static => Err("it is linked statically, or has its MPI linked in".into()),
        Mpi::Unknown(library) => {
            Err(format!("{} is of no MPI family that tiercoll knows", library.display()))
        }
        Mpi::WithComponents => Ok(vec![component()?]),
        Mpi::WithoutComponents => preload(linkage),
        // The preload library stands aside if the MPI that turns up takes the component.
        Mpi::Undecided | Mpi::Unseen => {
            if matches!(linkage.mpi, Mpi::Unseen) && launcher_rank().is_none() {
                say(
                    "found no MPI in the program and no launcher; tiercoll is used if the program opens an MPI",
                );
            }
            Ok([vec![component()?], preload(linkage)?].concat())
        }
    }
}

/// The path of a plugin: beside this command, or where it is installed.
fn plugin(name: &str) -> Result<PathBuf, String> {
    let command = env::current_exe().map_err(|error| format!("cannot tell where tiercoll is: {error}"))?;
    let folder = command.parent().expect("the command is in a folder");
    let prefix = folder.parent().unwrap_or(folder);
    let places = [folder.join(name), prefix.join("lib/tiercoll").join(name)];
    places.iter().find(|place| place.is_file()).cloned().ok_or_else(|| {
        format!(
            "the plugin {} is missing. `cargo install` builds only the command: to get the plugins, run \
             `make install PREFIX={}` in tiercoll's source",
            places[0].display(),
            shlex::try_quote(&prefix.to_string_lossy()).expect("a path has no null byte")
        )
    })
}

/// `path` as one item of a list that is split at any of `separators`.
fn item<'a>(path: &'a Path, separators: &[u8]) -> Result<&'a OsStr, String> {
    match path.as_os_str().as_bytes().iter().find(|byte| separators.contains(byte)) {
        Some(&byte) => {
            Err(format!("{} cannot be loaded from a path with {:?} in it", path.display(), byte as char))
        }
        None => Ok(path.as_os_str()),
    }
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn component() -> Result<(&'static str, OsString), String> {
    let library = plugin(COMPONENT)?;
    let folder = item(library.parent().expect("the component is in a folder"), b":")?;
    if let Some(listed) = variable("OMPI_MCA_coll").and_then(|listed| listed.into_string().ok())
        && listed.trim_start_matches('^').split(',').any(|name| name == "tiercoll") == listed.starts_with('^')
    {
        say(format_args!("OMPI_MCA_coll={} keeps Open MPI from loading tiercoll", printable(&listed)));
    }
    // Open MPI stops at the first folder that it cannot read, so ours goes first and the user's default last.
    let others = variable(COMPONENT_PATH).or_else(|| variable("OMPI_MCA_component_path"));
    let others = others.unwrap_or_else(|| "SYSTEM_DEFAULT:USER_DEFAULT".into());
    let listed = env::split_paths(&others).any(|other| other == folder);
    Ok((COMPONENT_PATH, if listed { others } else { [folder, &others].join(OsStr::new(":")) }))
}

fn preload(linkage: &Linkage) -> Result<Vec<(&'static str, OsString)>, String> {
    let library = plugin(PRELOAD)?;
    let mut variables = Vec::new();
    // `LD_PRELOAD` is split at spaces too, but a bare name in it is looked up on a path that is not.
    let ours = match item(&library, b": ") {
        Ok(path) => path,
        Err(_) => {
            let folder = item(library.parent().expect("the library is in a folder"), b":;")?;
            let list = [Some(folder.into()), variable("LD_LIBRARY_PATH")].into_iter().flatten();
            variables.push(("LD_LIBRARY_PATH", list.collect::<Vec<_>>().join(OsStr::new(":"))));
            OsStr::new(PRELOAD)
        }
    };
    // AddressSanitizer insists on coming first.
    let before = variable("LD_PRELOAD").or_else(|| linkage.sanitizer.clone().map(PathBuf::into_os_string));
    let list = match before {
        Some(before) if env::split_paths(&before).any(|other| other == ours) => before,
        Some(before) => [&before, ours].join(OsStr::new(":")),
        None => ours.into(),
    };
    variables.push(("LD_PRELOAD", list));
    Ok(variables)
}
