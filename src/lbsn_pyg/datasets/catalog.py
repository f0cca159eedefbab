"""The public data sets that can be downloaded by name. docs/data.md credits their authors."""

from dataclasses import dataclass

_GITHUB_URL = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Download:
    """One file of a public data set.

    Attributes:
        url: The address of the file.
        checksum: Its SHA-256 digest, or `md5:` and its MD5 digest. None if unknown.
        member: The path of the file to extract, if the download is a zip archive.
    """

    url: str
    checksum: str | None = None
    member: str | None = None

    @property
    def file_name(self) -> str:
        """The last component of `url`."""
        return self.url.rpartition("/")[2]


def _list_lbsn2vec_files(city: str, checksum: str | None = None) -> list[Download]:
    base_url = f"{_GITHUB_URL}/eXascaleInfolab/LBSN2Vec/5037f178a59336cee24694a220ed20a780550c17"
    return [Download(f"{base_url}/dataset_connected_{city}.mat", checksum)]


def _list_snap_files(
    name: str, checkins_checksum: str | None = None, edges_checksum: str | None = None
) -> list[Download]:
    prefix = f"https://snap.stanford.edu/data/loc-{name}"
    return [
        Download(f"{prefix}_totalCheckins.txt.gz", checkins_checksum),
        Download(f"{prefix}_edges.txt.gz", edges_checksum),
    ]


def _list_tsmc2014_files(city: str) -> list[Download]:
    url = "http://www-public.imtbs-tsp.eu/~zhang_da/pub/dataset_tsmc2014.zip"
    checksum = "cbe3fdab373d24b09b5fc53509c8958c77ff72b6c1a68589ce337d4f9a80235b"
    return [Download(url, checksum, f"dataset_tsmc2014/dataset_TSMC2014_{city}.txt")]


def _list_github_files(prefix: str, **checksums: str | None) -> list[Download]:
    return [
        Download(f"{_GITHUB_URL}/{prefix}{name}.txt", value) for name, value in checksums.items()
    ]


CATALOG: dict[str, list[Download]] = {
    "nyc": _list_lbsn2vec_files(
        "NYC", "e05833c2d35ec0cf71cd53e5c9bfc46b25eae73a65fadbd00de760a5f6417fcb"
    ),
    "jakarta": _list_lbsn2vec_files(
        "Jakarta", "b026a556fa9e5b947861d690fcac068b36503af12abde262ec4ec5798b13af4b"
    ),
    "kuala-lumpur": _list_lbsn2vec_files(
        "KualaLampur", "7fec3b9aa24d29d943ac5edbc86ae3810c2cade19e3ac56668b4eb31087590bc"
    ),
    "sao-paulo": _list_lbsn2vec_files(
        "SaoPaulo", "4eb94464e1a8b8d62eadad2baab908d9ce1c01463e02abe61ff431fadb903539"
    ),
    "tokyo": _list_lbsn2vec_files("TKY"),
    "istanbul": _list_lbsn2vec_files("Istanbul"),
    "gowalla": _list_snap_files(
        "gowalla", "md5:8ebd5ed2dd376d8982987c49429cb9f9", "md5:68bce8dc51609fe32bbd95e668aaf65e"
    ),
    "brightkite": _list_snap_files("brightkite"),
    "tsmc2014-nyc": _list_tsmc2014_files("NYC"),
    "tsmc2014-tokyo": _list_tsmc2014_files("TKY"),
    "foursquare-ca": _list_github_files(
        "YijunSu/LBSN_Dataset/1d0102ebf56064a9c768da2a58759cf65a2e4cb1/Foursquare_FGRec/Foursquare_",
        train="a508bc9e34fa6ef683b216e660244b6dbf1455a080bd97f538d80de13c2bb29d",
        test="e35c6a8bea00446cc1d48dde3ba37e40eb277c8edb2dfd77f607c5649e20d6e9",
        social_relations="647a4aeb2c3b1e322a2888009926a1f543fe9abe860a6fea5d180ca605c4e03f",
        poi_coos="d08dadae20946c7ef906386fc38e20e7ba6d31db49490e2d6ef515891b1769c8",
        poi_categories="48f8a60487360101c3fc015a0add38ec335979762aa010de17c4f020f10c2d7b",
    ),
    "gowalla-5628": _list_github_files(
        "rahmanidashti/STACP/5ec67e9da14bf07e7871e70ed74b2ecd0acc0011/datasets/gowalla_u5628/Gowalla_",
        train="c47451c15f86ac6fb0ef22edd258263ce3c84a7bd1706962aa0ca067ddbd58d8",
        tune="79f2ed31085140a6420425c0fa4e4d749146633fec80363bc2419327462c35dc",
        test="c9ec8be54c36b57b20f286c047c37e1fe0986931d84e7fd97bbe70f74745c8b3",
        social_relations="c1f3622c03c509d4726afb9dec8c237f61bbeef597ff6989fb6a0e04c03c272e",
        poi_coos="42a78f74f44d06a7861dd302e184b882e44888eff12034c6ca8eaa61008c8b11",
    ),
    "lightgcn-gowalla": _list_github_files(
        "gusye1234/LightGCN-PyTorch/947ca2b3b1d2d3545b114145710cb06c4e57b3d2/data/gowalla/",
        train=None,
        test=None,
    ),
}

# The names that the papers and the published files use.
_ALIASES = {
    "jk": "jakarta",
    "tky": "tokyo",
    "kualalampur": "kuala-lumpur",
    "tsmc2014tky": "tsmc2014-tokyo",
}


def find_catalog_name(name: str) -> str | None:
    """Return the key of `CATALOG` for `name`, ignoring case and separators, or None."""
    normalized = name.lower().translate(str.maketrans("", "", "-_ "))
    return {**{known.replace("-", ""): known for known in CATALOG}, **_ALIASES}.get(normalized)
