"""Parsers that reduce a header's free text to known technical terms.

Operators type patient names and IDs into any text field, so the text itself is never stored. Each vocabulary is a
whitespace-separated list of regular expressions, in which `~` stands for an optional separator.
"""

import re
from functools import cache

from petlift.core.decay import RADIONUCLIDE_TERMS, parse_radionuclide

_MANUFACTURERS = {
    "Siemens": "siemens cti cps",
    "GE": "ge gems gehc general~electric ge~healthcare ge~medical~systems",
    "Philips": "philips",
    "Canon": "canon",
    "Toshiba": "toshiba",
    "United Imaging": "uih united~imaging",
    **{name: name for name in ("Mediso", "Bruker", "Shimadzu", "Hitachi", "Neusoft", "MinFound", "Molecubes")},
    **{name: name for name in ("Positrigo", "Oncovision", "Hamamatsu", "Sedecal", "Concorde", "Fujifilm")},
}
_SCANNER_MODELS = r"""
    biograph m~mr m~ct vision quadra horizon trinion truepoint truev hirez flow edge ecat exact accel hr\+? hrrt
    high~resolution~research~tomograph inveon micropet focus somatom definition sensation emotion magnetom prisma skyra
    trio verio avanto aera vida discovery signa advance omni legend ste? ls rx iq mi dr lightspeed revolution optima
    gemini tf tof gxl big~bore ingenuity vereos allegro ingenia achieva brilliance cartesion prime celesteion aquiduo
    aquilion umi upmr uexplorer neuroexplorer panorama nanoscan pet ct mr simulated
    guardian body brainpet neurolf pennpet explorer panvivo albira beta~cube vision\.x triotim fit sola lumina
    premier architect mr~(?:450|750)w? elition cylinder custom siemens ge
    6 16 20 40 64 120 128 220 450 510 550 600 610 690 710 780 790 962 1023 1024 1080 1093 1094 1104
"""
_RECONSTRUCTIONS = r"""
    [23]d op os~em ml~em osl map bsrem q\.?clear qc(?:fx|hd)(?:-?s)? vp(?:fx|hd)(?:-?s)? vue~point sharpir fbp
    filtered~back~projection back~projection 3drp reprojection kinahan~-?~rogers fore ssrb ramla drama lor blob os tf
    psf tof truex ultra~hd hd hyper iterative list~mode ir dpr aice tof~osem beta~\d{2,4}
    ordered~subsets? expectation~maximi[sz]ation vendor gaussian
    \d{1,3}i~\d{1,2}s i\d{1,3}s\d{1,2} \d{1,3}~(?:iterations?|subsets?) \d{1,2}(?:\.\d{1,3})?~mm(?:~filter)?
    \d{1,3}%~of~the~counts
"""
_FLUORINE_18_TRACERS = r"""
    fdg fluoro~deoxy~glucose fludeoxyglucose florbetapir florbetaben flutemetamol flortaucipir florzolotau amyvid
    neuraceq vizamyl tauvid av~45 av~1451 fbb fbp nav~4694 azd~4694 mk~6240 pi~2620 ro~948 gtp~1 thk~53(?:17|51)
    f~dopa fluoro~dopa fet fluoro~ethyl~tyrosine flt fmiso faza fes na~f (?:sodium~)?fluoride fallypride altanserin
    mppf fpeb feppa dpa~714 ge~180 fe~pe2i fp~cit synvest~1 psma~1007 dcfpyl piflufolastat fluciclovine fluorocholine
    flurpiridaz flubatine 18~fdg f~18~fdg fluoro~d~glucose pylarify rh~psma(?:~7(?:\.3)?)? flotufolastat posluma axumin
    facbc fch fec fluoro~estradiol cerianna fluoro~thymidine fluoro~misonidazole t~807 apn~1607 pm~pbb3 synvest~2 sdm~8
    feobv smbt~1 pbr~(?:06|111) mfbg ftha fmt fspg
"""
_TRACERS = f"""
    {_FLUORINE_18_TRACERS} {RADIONUCLIDE_TERMS} pib pittsburgh~compound~b raclopride dasb cimbi~36 ucb~[jh] pbr~28
    pk~11195 er~176 flumazenil fmz methionine choline acetate carfentanil diprenorphine way~100635 sb~207145 phno
    az~10419369 sch~23390 abp~688 flb~457 pe2i dtbz harmine martinostat psma psma~11 psma~617 dota~(?:tate|toc|noc)
    fapi(?:~04|~46|~74)? water h2o ammonia nh3 rubidium germanium gallium chloride dopa psma~i&t gozetotide
    pentixafor exendin(?:~4)? trastuzumab girentuximab met m?hed hydroxy~ephedrine butanol palmitate lsn~3172176 nop~1a
    mdl~100907 p~943 cumi~101 ps~13 ro~15~4513 madam pbb3 dpa~713 deprenyl verapamil
"""
_ATTENUATION_METHODS = r"""
    (?:ct|mr|mri)(?:~ac)? p~ct pseudo~ct (?:no~bone~)?dixon ute zte atlas segmentation segmented transmission measured
    calculated (?:mu|u)~map deep~learning true~attenuation~map mlaa resolute 137~cs cs~137 68~ge ge~68
"""
_ATTENUATION_QUALIFIERS = r"based derived scan bone brain hires \d{1,2}~min"
_NO_ATTENUATION_CORRECTION = (
    r"(none|nac|uncorrected)\b.*|no|off|false|(no|non|not|without) ?(ac|attn|ct|attenuation|corrected|correction"
    r"|applied|performed|done|used)( (correction|corrected|was|applied|performed|done|used|for|attenuation))*"
)
_SERIES_TERMS = r"""
    pet pt ct mr mri ac nac no~ac ctac mrac attenuation corrected uncorrected non (?:mu|u)~map suv wb whole~body body
    brain head neck chest thorax torso abdomen pelvis legs? lungs? bone soft cardiac phantom static dynamic gated early
    late delayed sum mip (?:low|full|standard)~dose axial coronal sagittal tra cor sag localizer scout topogram
    t[12]w? pd flair mp2?rage spgr bravo space tse fse vibe dixon ute zte fat in~phase opp(?:osed)? estimate petlift
"""
_SUV_TYPES = ("BW", "BSA", "LBM", "LBMJAMES128", "LBMJANMA", "IBW")
_MAX_TEXT_LENGTH = 1024


@cache
def _list_terms(vocabulary: str) -> list[tuple[str, str]]:
    """Return each term's literal prefix in lower case and its regular expression, the longest expression first."""
    terms = sorted((term.replace("~", "[-_ ]?") for term in vocabulary.split()), key=len, reverse=True)
    return [(prefix[0].lower() if (prefix := re.match(r"\w+(?![?*{])", term)) else "", term) for term in terms]


def _compile_terms(terms: list[str]) -> re.Pattern[str]:
    """Return a pattern for a word of one term, or of two that join at a letter-digit boundary, as in `OSEM3D`."""
    term, boundary = f"(?:{'|'.join(terms)})", r"(?:(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d))"
    return re.compile(rf"(?<![^\W_]){term}(?:{boundary}{term})?(?![^\W_])", re.IGNORECASE)


def extract_terms(text: str | None, vocabulary: str) -> str | None:
    """Return the terms of the vocabulary that occur in the text, in order, or None if there are none."""
    text, matched_text, end = (text or "")[:_MAX_TEXT_LENGTH], "", 0
    # Compiling a whole vocabulary takes tens of milliseconds, so only the terms that can match are compiled.
    lowercase_text = text.lower()
    if not text or not (terms := [term for prefix, term in _list_terms(vocabulary) if prefix in lowercase_text]):
        return None
    for match in _compile_terms(terms).finditer(text):
        bracket_width = int(
            text[: match.start()].endswith("[") and text[match.end() :].startswith("]")
        )  # As in [18F]FDG
        start = match.start() - bracket_width
        separator, end = text[end:start], match.end() + bracket_width
        matched_text += (separator if separator in ("", "-", "_", "+", "/", ", ") else " ") * bool(matched_text) + text[
            start:end
        ]
    return matched_text or None


def parse_manufacturer(text: str | None) -> str | None:
    return next((name for name, spellings in _MANUFACTURERS.items() if extract_terms(text, spellings)), None)


def parse_scanner_model(text: str | None) -> str | None:
    return extract_terms(text, _SCANNER_MODELS)


def parse_reconstruction(text: str | None) -> str | None:
    return extract_terms(text, _RECONSTRUCTIONS)


def parse_tracer(text: str | None) -> str | None:
    return extract_terms(text, _TRACERS)


def infer_radionuclide(tracer: str | None) -> str | None:
    """Return the radionuclide that a tracer's name states or implies."""
    radionuclide = parse_radionuclide(extract_terms(tracer, RADIONUCLIDE_TERMS))
    return radionuclide or ("F18" if extract_terms(tracer, _FLUORINE_18_TRACERS) else None)


def parse_attenuation_status(text: str | None) -> bool | None:
    """Return True if the text names a method, False if it says that none was applied, and None if neither."""
    if re.fullmatch(_NO_ATTENUATION_CORRECTION, " ".join(re.findall(r"[a-z]+", (text or "").lower()))):
        return False
    return True if extract_terms(text, _ATTENUATION_METHODS) else None


def parse_attenuation_method(text: str | None) -> str | None:
    if (status := parse_attenuation_status(text)) is None:
        return None
    return extract_terms(text, f"{_ATTENUATION_METHODS} {_ATTENUATION_QUALIFIERS}") if status else "none"


def parse_series_description(text: str | None) -> str | None:
    return extract_terms(text, f"{_SERIES_TERMS} {_RECONSTRUCTIONS} {_TRACERS}")


def parse_suv_type(text: str | None) -> str | None:
    """Return DICOM's defined term, or UNKNOWN for any other text."""
    name = (text or "").strip().upper()
    return name if name in _SUV_TYPES else "UNKNOWN" if name else None


def is_technical_term(word: str) -> bool:
    """Return whether `word` names a modality, a correction or a tracer, as parts of clinical trial IDs do."""
    return extract_terms(word, f"{_TRACERS} pet pt ct mr mri ac nac ctac mrac wb osem psf tof suv") == word
