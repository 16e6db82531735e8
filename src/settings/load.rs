//! Gathers the settings from where users put them.

use std::env;
use std::path::PathBuf;
use std::sync::Once;

use super::{ALL, Settings, read_file};
use crate::text::{nearest, printable, say};

impl Settings {
    /// Reads the `TIERCOLL_` variables and the files. The error is a message for the user.
    pub fn from_env() -> Result<Self, String> {
        Self::with_parameters(|_| None)
    }

    /// Like [`from_env`](Self::from_env), in a host whose MCA parameters `lookup` gives by the setting's name.
    ///
    /// A variable has precedence over a parameter, and that over the rule file, the user's file and the site's.
    pub fn with_parameters(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let mut given = Vec::new();
        for setting in ALL {
            let variable = setting.variable();
            let text = env::var_os(&variable).map(|text| text.into_string()).transpose();
            let text = text.map_err(|_| format!("{variable} is not valid UTF-8"))?;
            let parameter = format!("MCA parameter coll_tiercoll_{}", setting.name);
            for (text, origin) in [(lookup(setting.name), parameter), (text, variable)] {
                given.extend(text.filter(|text| !text.trim().is_empty()).map(|text| (setting, text, origin)));
            }
        }
        let overlay = |settings: &mut Self| {
            given.iter().try_for_each(|(setting, text, origin)| setting.set(settings, unquoted(text), origin))
        };

        // The variables and parameters come last, but they also say which files come first.
        let (mut direct, mut settings) = (Self::default(), Self::default());
        overlay(&mut direct)?;
        if direct.origins.contains_key("site_file") || direct.site_file.exists() {
            read_file(&mut settings, &direct.site_file)?;
        }
        if let Some(path) = user_file().filter(|path| path.exists()) {
            read_file(&mut settings, &path)?;
        }
        if let Some(path) = direct.rules_file.or(settings.rules_file.take()) {
            settings.rules_file = None;
            read_file(&mut settings, &path)?;
            if settings.rules_file.replace(path).is_some() {
                return Err(format!("{}: a rule file cannot name another", settings.origins["rules_file"]));
            }
        }
        if let Some(origin) = settings.origins.get("site_file") {
            return Err(format!(
                "{origin}: only TIERCOLL_SITE_FILE or its MCA parameter can name the site's file"
            ));
        }
        overlay(&mut settings)?;
        settings.rank = settings.rank.or_else(launcher_rank);
        Ok(settings)
    }
}

/// `text` without the quotes that a launcher's or a container's file of variables leaves on it.
fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

fn user_file() -> Option<PathBuf> {
    let folder = env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    Some(folder.or_else(|| Some(env::home_dir()?.join(".config")))?.join("tiercoll/config.toml"))
}

/// This process's rank in its job, if a launcher started it.
pub fn launcher_rank() -> Option<usize> {
    let found = rank_variable(|name| env::var(name).ok().filter(|_| name != "TIERCOLL_RANK"));
    found.map(|(_, rank)| rank)
}

/// The variable that gives a process with this `environment` its rank, and that rank.
pub(crate) fn rank_variable(environment: impl Fn(&str) -> Option<String>) -> Option<(&'static str, usize)> {
    // A batch script has `SLURM_PROCID` too, and passes it to all that it starts; only a step has tasks.
    let slurm = environment("SLURM_STEP_ID").map(|_| "SLURM_PROCID");
    let mut names =
        ["TIERCOLL_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"].into_iter().chain(slurm);
    names.find_map(|name| Some((name, environment(name)?.parse().ok()?)))
}

/// Has the job's rank 0 name, once, the `TIERCOLL_` variables that are no setting.
pub fn warn_of_unknown_variables(settings: &Settings) {
    static ONCE: Once = Once::new();
    if settings.rank.unwrap_or(0) != 0 {
        return;
    }
    ONCE.call_once(|| {
        let known: Vec<String> = ALL.iter().map(|setting| setting.name.to_uppercase()).collect();
        for (variable, _) in env::vars_os() {
            let variable = variable.to_string_lossy();
            let Some((prefix, name)) = variable.split_once('_') else { continue };
            let is_known = prefix == "TIERCOLL" && known.iter().any(|other| other == name);
            if prefix.eq_ignore_ascii_case("tiercoll") && !is_known {
                let advice = match nearest(name, known.iter().map(String::as_str)) {
                    Some(other) => format!("did you mean TIERCOLL_{other}?"),
                    None => "`tiercoll info --settings` lists them".into(),
                };
                say(format_args!("{} is not a setting, and is ignored; {advice}", printable(&variable)));
            }
        }
    });
}
