//! NCCL's variables, read as NCCL reads them.

use std::ffi::c_int;

use tiercoll::text::printable;

use crate::abi::Code;
use crate::log::Result;

/// A variable's text, unless it is unset or blank.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A decimal or hexadecimal number.
pub fn number(name: &str) -> Result<Option<i64>> {
    let parse = |text: String| {
        let hexadecimal = text.strip_prefix("0x").or(text.strip_prefix("0X"));
        let number = hexadecimal.map_or_else(|| text.parse(), |digits| i64::from_str_radix(digits, 16));
        number.map_err(|_| Code::ARGUMENT.because(format!("{name}: `{}` is not a number", printable(&text))))
    };
    variable(name).map(parse).transpose()
}

/// A number up to `most`. A negative one asks for the default, as none does.
pub fn bounded(name: &str, most: u16) -> Result<Option<u16>> {
    let fit = |number: i64| u16::try_from(number).ok().filter(|&number| number <= most);
    let check = |number| {
        fit(number).ok_or_else(|| Code::ARGUMENT.because(format!("{name}: {number} is more than {most}")))
    };
    number(name)?.filter(|&number| number >= 0).map(check).transpose()
}

pub fn flag(name: &str) -> Result<bool> {
    Ok(number(name)?.is_some_and(|number| number > 0))
}

/// A list of devices such as `mlx5`, `=mlx5_0:1,mlx5_1` or `^docker,lo`: prefixes, or whole names after `=`, which
/// are left out after `^`.
pub struct Filter<'a>(pub &'a str);

impl Filter<'_> {
    pub fn admits(&self, name: &str, port: Option<c_int>) -> bool {
        let (excludes, list) = self.0.strip_prefix('^').map_or((false, self.0), |rest| (true, rest));
        let (exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
        let matches = |item: &str| {
            let (wanted, rest) = item.split_once(':').filter(|_| port.is_some()).unwrap_or((item, ""));
            // A rail and a plane may follow the port.
            let number = rest.split(':').next().unwrap_or_default();
            (if exact { name == wanted } else { name.starts_with(wanted) })
                && (number.is_empty() || number.parse().ok() == port)
        };
        list.split(',').map(str::trim).filter(|item| !item.is_empty()).any(matches) != excludes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_have_prefixes_whole_names_ports_and_exclusions() {
        let ports = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("rxe0", 1)];
        let chosen = |list| ports.map(|(name, port)| u8::from(Filter(list).admits(name, Some(port))));
        assert_eq!(chosen("mlx5_1"), [1, 1, 1, 0]);
        assert_eq!(chosen("=mlx5_1"), [1, 1, 0, 0]);
        assert_eq!(chosen("=mlx5_1:2, rxe0,"), [0, 1, 0, 1]);
        assert_eq!(chosen("=mlx5_1:2:0:1,rxe0::3"), [0, 1, 0, 1]);
        assert_eq!(chosen("^mlx5"), [0, 0, 0, 1]);
        assert_eq!(chosen("^=mlx5_1:1"), [0, 1, 1, 1]);
    }
}
