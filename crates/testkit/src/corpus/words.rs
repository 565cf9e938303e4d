//! Names, phrases and identifiers.

use std::{collections::HashSet, net::Ipv4Addr, sync::LazyLock};

use fastrand::Rng;

const VOCABULARY: &str = "\
    access account adapter address admin agent alert allow analytics api archive artifact asset async \
    attempt audit auth backend backoff backup balance banner basket batch billing binding block booking \
    bootstrap branch bridge broker bucket budget buffer build bundle burst cache campaign canary capacity \
    carrier catalog cert chain channel chart checkout checkpoint chunk cipher claim cleanup client cluster \
    codec collector column commit compact compress concurrency config connect console consumer content \
    context control cookie coupon credit cursor customer daemon dashboard data deadline debug default \
    delay delivery depth device digest directory disable discovery dispatch document domain download drain \
    driver edge election email enable encoding endpoint engine entry error event expiry export factor \
    failover feature feed fetch filter flush folder forecast format forward fraud frontend gateway global \
    grace graph group grpc handler header health heap history hook host http identity idle image import \
    inbound index ingest insecure instance interval inventory invoice issuer journal kafka key label \
    language latency layer leader lease ledger legacy level library license limit listen loader local \
    lock log lookup loyalty mail manager manifest mapping margin master max media member memory merge \
    message metrics migrate min mirror mode model monitor network notify offer offset operator option \
    order origin outbound output override owner package page parallel parser partition partner password \
    path payload payment peer period pipeline plan platform plugin policy poll pool port portal postgres \
    prefix preview price primary private probe process producer profile project protocol provider proxy \
    public publish purge push query queue quorum quota range ranking rate reader realm receipt record \
    redis refresh refund region registry relay release reload remote render replica report request \
    reserve resolver resource restore result retention retry review risk role rollout root rotate router \
    rule runner runtime sample sandbox scan schedule schema scope score search secret segment sender \
    sensor serial server service session settle shadow shard shared shipping signal signing sink size \
    snapshot socket source span stage static stock storage store strategy stream strict subject suffix \
    supplier support sync system table target task tax telemetry template tenant thread threshold ticket \
    tier timeout tls token topic trace tracker traffic transfer trigger trust tunnel upload upstream url \
    usage user validate vault vendor verbose verify version video volume wallet warehouse watcher webhook \
    weight window worker workflow writer zone";

static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| VOCABULARY.split(' ').collect());

pub(super) fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub(super) fn chance(random: &mut Rng, percent: u8) -> bool {
    random.u8(..100) < percent
}

pub(super) fn word(random: &mut Rng) -> &'static str {
    pick(random, &WORDS)
}

/// Two to `most` words.
pub(super) fn phrase(random: &mut Rng, most: usize, separator: &str) -> String {
    Vec::from_iter((0..random.usize(2..=most)).map(|_| word(random))).join(separator)
}

/// A name such as a team gives its product, which no vocabulary has.
pub(super) fn coined(random: &mut Rng) -> String {
    let mut name = String::new();
    for _ in 0..random.usize(2..=4) {
        name.push(pick(random, b"bcdfghjklmnprstvwxz").into());
        name.push(pick(random, b"aeiou").into());
    }
    name
}

/// In the alphabet that Kubernetes uses for generated names.
pub(super) fn suffix(random: &mut Rng, len: usize) -> String {
    (0..len).map(|_| char::from(pick(random, b"bcdfghjklmnpqrstvwxz2456789"))).collect()
}

/// Distinct names, as `generateName` gives them.
pub(super) fn suffixed(random: &mut Rng, stem: &str, count: usize) -> Vec<String> {
    let mut seen = HashSet::new();
    let suffixes = std::iter::repeat_with(|| suffix(random, 5)).filter(|s| seen.insert(s.clone()));
    suffixes.take(count).map(|suffix| format!("{stem}-{suffix}")).collect()
}

pub(super) fn digest(random: &mut Rng) -> String {
    format!("{:032x}{:032x}", random.u128(..), random.u128(..))
}

pub(super) fn uuid(random: &mut Rng) -> String {
    let (a, b, c) = (random.u32(..), random.u16(..), random.u16(0x4000..0x5000));
    let (d, e) = (random.u16(0x8000..0xc000), random.u64(..1 << 48));
    format!("{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}")
}

pub(super) fn version(random: &mut Rng) -> String {
    format!("v{}.{}.{}", random.u8(..5), random.u8(..40), random.u8(..20))
}

/// The value of a flag or of an environment variable.
pub(super) fn setting(random: &mut Rng) -> String {
    match random.u8(..12) {
        0..3 => random.bool().to_string(),
        3..5 => (random.u32(1..100) * pick(random, &[1, 10, 64, 1000])).to_string(),
        5 => format!("{}{}", random.u8(1..120), pick(random, &["ms", "s", "m"])),
        6 => format!("/{}", phrase(random, 4, "/")),
        7 | 8 => {
            let (service, port) = (phrase(random, 2, "-"), random.u16(1024..10_000));
            format!("http://{service}.{}.svc.cluster.local:{port}", coined(random))
        }
        9 if chance(random, 30) => uuid(random),
        _ => phrase(random, 3, "-"),
    }
}

pub(super) fn node_name(address: Ipv4Addr) -> String {
    let [a, b, c, d] = address.octets();
    format!("ip-{a}-{b}-{c}-{d}.compute.internal")
}
