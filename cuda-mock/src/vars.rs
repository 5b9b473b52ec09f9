//! The `CUDA_MOCK_*` variables.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Once;

use cuda_driver::Version;
use cuda_driver::sys::release;
use cuda_settings::{number, positive, size, switch};

use crate::builder::MOST_DEVICES;
use crate::finding::Plain;
use crate::inspect::{Element, Thread};
use crate::profile::read_profile;
use crate::stderr::print_line;
use crate::stored::fault;
use crate::suppressions::read_suppressions;
use crate::{Builder, Checks, Mock, Profile};

pub(crate) const OLDEST_DRIVER: Version = Version::new(11, 4);

/// A setting or a profile that cannot be used, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

const PREFIX: &str = "CUDA_MOCK_";
const FAIL_CALL: &str = "CUDA_MOCK_FAIL_CALL";
const FAIL_NEXT: &str = "CUDA_MOCK_FAIL_NEXT";
const PROFILE: &str = "CUDA_MOCK_PROFILE";
const CARDS: &str = "CUDA_MOCK_CARDS";
/// Only Rust tests act on it.
const HTML_DIR: &str = "CUDA_MOCK_HTML_DIR";
const COVERAGE: &str = "CUDA_MOCK_COVERAGE";
const LOSE_CONTEXT: &str = "CUDA_MOCK_LOSE_CONTEXT";

/// Where `cuda-mock run` has the library leave its findings.
pub const FINDINGS_DIR: &str = "CUDA_MOCK_FINDINGS_DIR";

/// Those that only `cuda-mock run` acts on.
const RUN_ONLY: &[&str] = &[
    "CUDA_MOCK_ALLOW",
    "CUDA_MOCK_FAIL_EACH_CALL",
    "CUDA_MOCK_HTML",
    "CUDA_MOCK_PLAIN_COMPILERS",
    "CUDA_MOCK_REPORT",
    "CUDA_MOCK_SARIF",
    "CUDA_MOCK_STRICT",
    "CUDA_MOCK_TIMEOUT",
    "CUDA_MOCK_TRACE",
];

type Setter = fn(Builder, &OsStr) -> Result<Builder, String>;

const SETTINGS: &[(&str, Setter)] = &[
    ("CUDA_MOCK_SEED", |builder, value| {
        Ok(builder.seed(number(text(value)?)?))
    }),
    ("CUDA_MOCK_SEEDS", |builder, value| {
        Ok(builder.seeds(positive(text(value)?)?))
    }),
    (FAIL_CALL, |builder, value| {
        Ok(builder.fail_call(positive(text(value)?)?))
    }),
    (FAIL_NEXT, |builder, value| {
        let kind = text(value)?.parse();
        Ok(builder.fail_next(kind.map_err(|ConfigError(why)| why)?))
    }),
    (LOSE_CONTEXT, |builder, value| {
        Ok(builder.lose_context(positive(text(value)?)?))
    }),
    ("CUDA_MOCK_SUPPRESSIONS", |builder, value| {
        Ok(builder.suppressions(read_suppressions(value.as_ref())?))
    }),
    ("CUDA_MOCK_GPU", |mut builder, value| {
        builder.plan.on_gpu = switch(text(value)?)?;
        Ok(builder)
    }),
    (PROFILE, |builder, value| {
        Ok(builder.profile(profile(value)?))
    }),
    (CARDS, |builder, value| {
        let entries = text(value)?.split(',');
        if entries.clone().count() > MOST_DEVICES {
            return Err(format!("expected at most {MOST_DEVICES} cards"));
        }
        let cards = entries.map(|entry| profile(entry.trim().as_ref()));
        Ok(builder.cards(cards.collect::<Result<Vec<_>, _>>()?))
    }),
    ("CUDA_MOCK_DRIVER_VERSION", |builder, value| {
        Ok(builder.driver_version(version(text(value)?)?))
    }),
    ("CUDA_MOCK_MEMORY", |builder, value| {
        Ok(builder.memory(size(text(value)?)?))
    }),
    ("CUDA_MOCK_HANG_BUDGET", |builder, value| {
        Ok(builder.hang_budget(positive(text(value)?)?))
    }),
    ("CUDA_MOCK_TIMELINE", |builder, value| {
        Ok(builder.timeline(positive(text(value)?)?.try_into().unwrap_or(usize::MAX)))
    }),
    ("CUDA_MOCK_DEVICES", |builder, value| {
        match number(text(value)?).map(usize::try_from) {
            Ok(Ok(count @ ..=MOST_DEVICES)) => Ok(builder.devices(count)),
            _ => Err(format!("expected a number from 0 to {MOST_DEVICES}")),
        }
    }),
    ("CUDA_MOCK_PEER_ACCESS", |builder, value| {
        Ok(builder.peer_access(switch(text(value)?)?))
    }),
    ("CUDA_MOCK_LEAKS", |mut builder, value| {
        builder.config.all_leaks = choice(value, ["all", "default"])? == "all";
        Ok(builder)
    }),
    ("CUDA_MOCK_CHECKS", |builder, value| {
        Ok(builder.checks(match choice(value, ["all", "memory"])? {
            "all" => Checks::All,
            _ => Checks::Memory,
        }))
    }),
    ("CUDA_MOCK_STOP_AT_NAN", |mut builder, value| {
        builder.config.tools.non_finite = None;
        match switch(text(value)?) {
            Ok(true) => Ok(builder.stop_at_nan()),
            Ok(false) => Ok(builder),
            Err(_) if text(value)?.eq_ignore_ascii_case("any") => Ok(builder.stop_at_any_nan()),
            Err(_) => Err("expected on, off or any".into()),
        }
    }),
    ("CUDA_MOCK_WATCH", |mut builder, value| {
        builder.config.tools.watched = Element::list(text(value)?)?;
        Ok(builder)
    }),
    ("CUDA_MOCK_TRACE_THREAD", |builder, value| {
        Ok(builder.trace_thread(Thread::read(text(value)?)?))
    }),
    (COVERAGE, |builder, value| Ok(builder.coverage(value))),
    ("CUDA_MOCK_ADVICE", |mut builder, value| {
        builder.config.tools.advises = switch(text(value)?)?;
        Ok(builder)
    }),
];

impl Builder {
    /// The settings in this process's `CUDA_MOCK_*` variables. An empty one is unset.
    ///
    /// A variable with that prefix which is no setting is named on standard error.
    ///
    /// ```
    /// let mock = cuda_mock::Builder::from_env()?.build();
    /// # Ok::<(), cuda_mock::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a value is wrong, or a name is close to a right one and so taken to be misspelt.
    pub fn from_env() -> Result<Self, ConfigError> {
        Self::default().with_env()
    }

    pub(crate) fn with_env(self) -> Result<Self, ConfigError> {
        self.with_variables(value_of)
    }

    /// Like [`from_env`](Self::from_env), with the values that `value_of` gives.
    #[doc(hidden)]
    pub fn with_variables(
        self,
        value_of: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self, ConfigError> {
        static WARNED: Once = Once::new();
        let mut warnings = judge_names()?;
        // Under `cuda-mock run`, those have been given.
        if value_of(FINDINGS_DIR).is_none() {
            let idle = RUN_ONLY.iter().filter(|name| value_of(name).is_some());
            warnings
                .extend(idle.map(|name| format!("{name} has no effect without `cuda-mock run`")));
            let warn = |warning| print_line(format_args!("cuda-mock: {warning}"));
            WARNED.call_once(|| warnings.into_iter().for_each(warn));
        }
        for (rivals, why) in [
            (
                &[FAIL_CALL, FAIL_NEXT, LOSE_CONTEXT][..],
                "a run has one fault",
            ),
            (&[PROFILE, CARDS], "a device is one card"),
        ] {
            let set = Vec::from_iter(rivals.iter().filter(|name| value_of(name).is_some()));
            if let [one, other, ..] = set[..] {
                return Err(ConfigError(format!(
                    "{one} and {other} are both set, and {why}"
                )));
            }
        }
        let builder = value_of(HTML_DIR).into_iter().fold(self, Self::html_dir);
        SETTINGS.iter().try_fold(builder, |builder, (name, set)| {
            let Some(value) = value_of(name) else {
                return Ok(builder);
            };
            set(builder, &value).map_err(|why| fault(&format!("{name}={}", value.display()), &why))
        })
    }

    #[doc(hidden)]
    pub fn asks_for_gpu(&self) -> bool {
        self.plan.on_gpu
    }

    /// For `cuda-mock run`, which names a wrong value's source itself.
    #[doc(hidden)]
    pub fn with_variable(self, name: &str, value: &OsStr) -> Result<Self, String> {
        let setting = SETTINGS.iter().find(|(known, _)| *known == name);
        let (_, set) = setting.ok_or("the mock has no such setting")?;
        set(self, value)
    }
}

/// The variables that set up a mock, in the order in which they are applied.
pub fn setting_names() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().map(|(name, _)| *name)
}

/// Every variable that the mock or its program reads.
pub fn variable_names() -> impl Iterator<Item = &'static str> {
    let others = RUN_ONLY.iter().copied();
    setting_names()
        .chain(others)
        .chain(["CUDA_MOCK_CACHE_DIR", HTML_DIR, FINDINGS_DIR])
}

/// Refuses a misspelt variable. Any other unknown one may be the user's own, and gets a warning.
pub fn judge_names() -> Result<Vec<String>, ConfigError> {
    let mut warnings = Vec::new();
    for (name, _) in env::vars_os().filter(|(_, value)| !is_blank(value)) {
        let name = name.to_string_lossy();
        let capitals = name.to_ascii_uppercase();
        // Windows itself ignores the case of names.
        let as_read = if cfg!(windows) { &*capitals } else { &*name };
        let Some(rest) = capitals.strip_prefix(PREFIX) else {
            continue;
        };
        if variable_names().any(|known| known == as_read) {
            continue;
        }
        let unknown = format!("{} is no variable of the mock", Plain(&name));
        match nearest(rest, variable_names().map(|known| &known[PREFIX.len()..])) {
            Some(meant) => {
                return Err(ConfigError(format!(
                    "{unknown}; did you mean {PREFIX}{meant}?"
                )));
            }
            None => warnings.push(format!("{unknown}, and has no effect")),
        }
    }
    Ok(warnings)
}

/// The name in capitals that `wrong` is a misspelling or the beginning of.
pub(crate) fn nearest<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.get(..wrong.len().min(100))?.to_ascii_uppercase();
    let distances = names.map(|name| (strsim::osa_distance(&wrong, name), name));
    let is_near = |&(distance, name): &(usize, &str)| {
        distance <= name.len() / 4 || wrong.len() >= 3 && name.starts_with(&wrong)
    };
    distances.filter(is_near).min().map(|(_, name)| name)
}

fn is_blank(value: &OsStr) -> bool {
    value.as_encoded_bytes().trim_ascii().is_empty()
}

/// The variable's value, unless it is blank.
pub fn value_of(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !is_blank(value))
}

/// The value as text, which all but a path must be.
pub fn text(value: &OsStr) -> Result<&str, String> {
    let text = value.to_str().ok_or("it is not UTF-8")?;
    Ok(text.trim())
}

fn choice(value: &OsStr, choices: [&'static str; 2]) -> Result<&'static str, String> {
    let text = text(value)?;
    let found = choices
        .into_iter()
        .find(|choice| choice.eq_ignore_ascii_case(text));
    found.ok_or_else(|| format!("expected {}", choices.join(" or ")))
}

fn version(text: &str) -> Result<Version, String> {
    let (major, minor) = cuda_settings::version(text)?;
    let version = Version::new(major, minor);
    let newest = release::versions()
        .last()
        .map_or(OLDEST_DRIVER, Version::from_raw);
    if !Mock::driver_versions().any(|known| known == version) {
        return Err(format!(
            "expected a released CUDA version from {OLDEST_DRIVER} to {newest}"
        ));
    }
    Ok(version)
}

fn profile(value: &OsStr) -> Result<Profile, String> {
    let name = value.to_string_lossy();
    let is_path = name.contains(['/', '\\', '.']) || Path::new(value).is_file();
    match Profile::named(name.trim()) {
        Err(_) if is_path => read_profile(value.as_ref()),
        named => named.map_err(|error| error.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_refuses_nonsense() {
        // Any name will do for a file that is to be written.
        for (name, set) in SETTINGS.iter().filter(|(name, _)| *name != COVERAGE) {
            assert!(set(Builder::default(), "?".as_ref()).is_err(), "{name}");
        }
    }

    #[test]
    fn a_misspelling_is_told_from_a_name_of_the_users_own() {
        let meant = |wrong| nearest(wrong, variable_names().map(|name| &name[PREFIX.len()..]));
        for (wrong, right) in [
            ("SEDE", "SEED"),
            ("MEM", "MEMORY"),
            ("MEMROY", "MEMORY"),
            ("DEVICE", "DEVICES"),
            ("DRIVER", "DRIVER_VERSION"),
            ("SUPRESSION", "SUPPRESSIONS"),
            ("strict", "STRICT"),
        ] {
            assert_eq!(meant(wrong), Some(right));
        }
        for own in ["", "BIN", "DIR", "HOME", "LIB", "PATH", "ROOT", "VERSION"] {
            assert_eq!(meant(own), None, "{own}");
        }
    }
}
