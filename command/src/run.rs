//! `tiercoll run`: starts an MPI program with tiercoll loaded.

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
    /// The program and its arguments, as in `mpirun -np 4 tiercoll run ./app input`
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Becomes the program. Where tiercoll cannot be loaded, it says why and runs the program all the same.
pub fn main(Arguments { command }: Arguments) -> Outcome {
    Settings::from_env()?;
    let (name, mut program) = (printable(&command[0].to_string_lossy()), Command::new(&command[0]));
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
        Mpi::WithoutComponents => Ok(vec![preload(linkage)?]),
        // The preload library stands aside if the MPI that turns up takes the component.
        Mpi::Undecided | Mpi::Unseen => {
            if matches!(linkage.mpi, Mpi::Unseen) && launcher_rank().is_none() {
                say(
                    "found no MPI in the program and no launcher; tiercoll is used if the program opens an MPI",
                );
            }
            Ok(vec![component()?, preload(linkage)?])
        }
    }
}

/// The path of a plugin: beside this command, or where it is installed.
fn plugin(name: &str) -> Result<PathBuf, String> {
    let command = env::current_exe().map_err(|error| format!("cannot tell where tiercoll is: {error}"))?;
    let places = [name.into(), format!("../lib/tiercoll/{name}")].map(|place| command.with_file_name(place));
    let found = places.iter().find(|place| place.is_file());
    found.cloned().ok_or_else(|| format!("the plugin {} is missing", places[0].display()))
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

fn preload(linkage: &Linkage) -> Result<(&'static str, OsString), String> {
    let library = plugin(PRELOAD)?;
    // AddressSanitizer insists on coming first.
    let before = variable("LD_PRELOAD").or_else(|| linkage.sanitizer.clone().map(PathBuf::into_os_string));
    let ours = item(&library, b": ")?;
    let list = match before {
        Some(before) if env::split_paths(&before).any(|other| other == library) => before,
        Some(before) => [&before, ours].join(OsStr::new(":")),
        None => ours.into(),
    };
    Ok(("LD_PRELOAD", list))
}
