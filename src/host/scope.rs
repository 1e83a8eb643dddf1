use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Whose CPU a service is charged with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum CpuScope {
    #[default]
    Host,
    /// A directory, or a path within the cgroup hierarchy.
    Cgroup(PathBuf),
    Unit(String),
    /// A file that another tool appends to.
    Csv {
        path: String,
        column: Option<String>,
    },
    None,
}

impl FromStr for CpuScope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text
            .split_once(':')
            .filter(|(_, argument)| !argument.is_empty())
        {
            None if text == "host" => Ok(Self::Host),
            None if text == "none" => Ok(Self::None),
            Some(("cgroup", path)) => Ok(Self::Cgroup(path.into())),
            Some(("unit", name)) if !name.contains('/') => Ok(Self::Unit(name.into())),
            Some(("csv", path)) => {
                let named = path
                    .rsplit_once('#')
                    .filter(|(_, column)| !column.contains('/'));
                Ok(Self::Csv {
                    path: named.map_or(path, |(path, _)| path).into(),
                    column: named.map(|(_, column)| column.into()),
                })
            }
            _ => Err(format!(
                "unknown CPU scope {text:?}; use host, cgroup:PATH, unit:NAME, csv:PATH[#COLUMN] or none"
            )),
        }
    }
}

impl fmt::Display for CpuScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => write!(f, "host"),
            Self::Cgroup(path) => write!(f, "cgroup:{}", path.display()),
            Self::Unit(name) => write!(f, "unit:{name}"),
            Self::Csv { path, column: None } => write!(f, "csv:{path}"),
            Self::Csv {
                path,
                column: Some(column),
            } => write!(f, "csv:{path}#{column}"),
            Self::None => write!(f, "none"),
        }
    }
}

impl TryFrom<String> for CpuScope {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<CpuScope> for String {
    fn from(scope: CpuScope) -> Self {
        scope.to_string()
    }
}
