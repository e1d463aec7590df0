//! How numbers, times, sizes and optional blocks are written.
//!
//! A field names its form once, as in `#[serde(with = "Within::<1, 100>")]`. The form then reads the
//! value, describes it in the JSON Schema and spells its default there, so the three cannot differ.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::time::Duration;

use http::uri::PathAndQuery;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::diagnostics::error::shorten;
use crate::values::from_text;

/// The longest time that the configuration takes.
pub const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);
/// What the schema takes for a [`Time`].
pub(crate) const TIME_PATTERN: &str = r"^(0|([0-9.]+ ?[A-Za-zµ]+ ?)+)$";

/// An optional block that must have a value if its key is there: a bare key could mean "on, with the
/// defaults" as well as "off".
#[derive(JsonSchema)]
#[schemars(inline, with = "T", bound = "T: JsonSchema")]
pub(crate) struct Block<T>(PhantomData<T>);

impl<T> Block<T> {
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error>
    where
        T: Deserialize<'de>,
    {
        let unclear =
            || D::Error::custom("has no value; write `{}` for the defaults, or leave the key out");
        Option::deserialize(deserializer)?.map(Some).ok_or_else(unclear)
    }

    /// Every such block is absent by default.
    pub fn serialize<S: Serializer>(_: &Option<T>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_none()
    }
}

/// A whole number, for a `u32` or an optional one.
#[derive(JsonSchema)]
#[schemars(with = "u32", extend("minimum" = MIN, "maximum" = MAX))]
pub(crate) struct Within<const MIN: u32, const MAX: u32>;

impl<const MIN: u32, const MAX: u32> Within<MIN, MAX> {
    pub fn deserialize<'de, D: Deserializer<'de>, T: From<u32>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let number = u32::deserialize(deserializer)?;
        if (MIN..=MAX).contains(&number) {
            Ok(number.into())
        } else {
            Err(D::Error::custom(format!("expected a number from {MIN} to {MAX}, found {number}")))
        }
    }

    pub fn serialize<S: Serializer>(
        number: &impl Serialize,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        number.serialize(serializer)
    }
}

pub(crate) type Port = Within<1, 65_535>;

/// An optional [`Port`], in the type that a port has.
pub(crate) fn port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u16>, D::Error> {
    Ok(Some(Port::deserialize::<D, u32>(deserializer)? as u16))
}

/// A duration of at least `MIN_MS` milliseconds.
#[derive(JsonSchema)]
#[schemars(with = "String", extend(
    "pattern" = TIME_PATTERN,
    "patternErrorMessage" = "Expected a time with its unit, as in 500ms or 2s.",
))]
pub(crate) struct Time<const MIN_MS: u64>;

impl<const MIN_MS: u64> Time<MIN_MS> {
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        let parsed = from_text(deserializer, parse_duration)?;
        if parsed < Duration::from_millis(MIN_MS) {
            let message = format!("must be at least {MIN_MS}ms; leave the key out for its default");
            return Err(D::Error::custom(message));
        }
        Ok(parsed)
    }

    pub fn serialize<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        match time.as_secs() {
            seconds @ ..3600 if time.subsec_nanos() == 0 => {
                serializer.collect_str(&format_args!("{seconds}s"))
            }
            _ => serializer.collect_str(&humantime::format_duration(*time)),
        }
    }
}

/// A [`Time`] that is absent by default.
#[derive(JsonSchema)]
#[schemars(with = "Time::<MIN_MS>")]
pub(crate) struct OptionalTime<const MIN_MS: u64>;

impl<const MIN_MS: u64> OptionalTime<MIN_MS> {
    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Duration>, D::Error> {
        Time::<MIN_MS>::deserialize(deserializer).map(Some)
    }

    pub fn serialize<S: Serializer>(
        _: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_none()
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let shown = shorten(text);
    if text.split(|c: char| !c.is_ascii_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("`{shown}` could mean minutes or months; write `m` for minutes"));
    }
    // humantime panics on a sum that just overflows, which takes a longer text than this.
    if text.len() > 32 || text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 10)
    {
        return Err(format!("`{shown}` is too long for a time"));
    }
    match humantime::parse_duration(&text.to_ascii_lowercase()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(format!("`{shown}` is longer than the limit of 30 days")),
        Err(_) if text.parse::<u32>().is_ok() => {
            Err(format!("expected a time with its unit; write `{shown}s` or `{shown}ms`"))
        }
        Err(_) => Err(format!("expected a time with its unit, as in 500ms or 2s, found `{shown}`")),
    }
}

/// Bytes, as in `512`, `10MB`, `10MiB` or nginx's `10m`, which is the last.
#[derive(JsonSchema)]
#[schemars(with = "String", extend(
    "type" = ["integer", "string"],
    "minimum" = MIN,
    "maximum" = MAX,
    "pattern" = r"^[0-9.]+ ?([Bb]|[KMGkmg]([Ii]?[Bb])?)?$",
    "patternErrorMessage" = "Expected a size, as in 512, 64KiB or 10MB.",
))]
pub(crate) struct Size<const MIN: u64, const MAX: u64>;

impl<const MIN: u64, const MAX: u64> Size<MIN, MAX> {
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        from_text(deserializer, |text| {
            let (number, unit) =
                text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
            let unit = match &*unit.to_ascii_lowercase() {
                "" | "b" => 1.0,
                "kb" => 1e3,
                "mb" => 1e6,
                "gb" => 1e9,
                "k" | "kib" => 1024.0,
                "m" | "mib" => 1_048_576.0,
                "g" | "gib" => 1_073_741_824.0,
                _ => f64::NAN,
            };
            let shown = shorten(text);
            match number.trim().parse::<f64>().map(|number| (number * unit).ceil()) {
                Ok(bytes) if (MIN as f64..=MAX as f64).contains(&bytes) => Ok(bytes as u64),
                Ok(bytes) if !bytes.is_nan() => {
                    Err(format!("expected a size from {MIN} to {MAX} bytes, found `{shown}`"))
                }
                _ => Err(format!("expected a size such as 512, 64KiB or 10MB, found `{shown}`")),
            }
        })
    }

    pub fn serialize<S: Serializer>(bytes: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        let is_whole = |&(_, size): &(_, u64)| *bytes > 0 && bytes.is_multiple_of(size);
        match [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)].into_iter().find(is_whole) {
            Some((unit, size)) => serializer.collect_str(&format_args!("{}{unit}", bytes / size)),
            None => serializer.serialize_u64(*bytes),
        }
    }
}

/// Where to listen, for a `SocketAddr` or an optional one.
#[derive(JsonSchema)]
#[schemars(with = "String", example = "127.0.0.1:8080", extend(
    "pattern" = r"^([0-9]+(\.[0-9]+){3}|\[[0-9A-Fa-f:.%]+\]):[0-9]{1,5}$",
    "patternErrorMessage" = "Expected IP:PORT, as in 127.0.0.1:8080 or 0.0.0.0:80.",
))]
pub(crate) struct Bind;

impl Bind {
    pub fn deserialize<'de, D: Deserializer<'de>, T: From<SocketAddr>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        from_text(deserializer, |text| {
            text.parse::<SocketAddr>().map(T::from).map_err(|_| {
                format!("expected IP:PORT, found `{}`; {}", shorten(text), Self::fix(text))
            })
        })
    }

    pub fn serialize<S: Serializer>(
        address: &impl Serialize,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        address.serialize(serializer)
    }

    fn fix(text: &str) -> String {
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        match (host, port.parse::<u16>()) {
            ("" | "*", Ok(port)) => {
                format!("write 0.0.0.0:{port} for every interface, or 127.0.0.1:{port}")
            }
            ("localhost", Ok(port)) => format!("write 127.0.0.1:{port}"),
            _ if text.contains(' ') => "options are keys of their own, such as `tls`".into(),
            _ if text.contains("://") => "leave out the scheme".into(),
            _ => "write it as 127.0.0.1:8080, 0.0.0.0:80 or \"[::]:80\"".into(),
        }
    }
}

/// The target of a request that the gateway makes itself.
#[derive(JsonSchema)]
#[schemars(with = "String", extend(
    "pattern" = r"^/\S*$",
    "patternErrorMessage" = "Expected a path that starts with / and has no spaces.",
))]
pub(crate) struct RequestPath;

impl RequestPath {
    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<PathAndQuery, D::Error> {
        from_text(deserializer, |text| {
            text.parse().ok().filter(|_| text.starts_with('/')).ok_or_else(|| {
                let shown = shorten(text);
                format!("expected a path that starts with / and has no spaces, found `{shown}`")
            })
        })
    }

    pub fn serialize<S: Serializer>(path: &PathAndQuery, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(path)
    }
}
