"""Sentences in scripts that are written without spaces, here with a space between words. They are model-written."""

SEGMENTED = {
    "Chinese": "今天 天气 很 好 我们 去 公园 散步 。",
    "Japanese": "今日 は 天気 が いい ので 公園 へ 行き ます 。",
    "Thai": "วันนี้ อากาศ ดี มาก เรา ไป เดิน เล่น ที่ สวน",
    "Lao": "ມື້ນີ້ ອາກາດ ດີ ຫຼາຍ ພວກເຮົາ ໄປ ສວນ",
    "Khmer": "ថ្ងៃនេះ អាកាសធាតុ ល្អ ណាស់ យើង ទៅ សួន",
    "Burmese": "ဒီနေ့ ရာသီဥတု အရမ်း ကောင်း တယ် ပန်းခြံ သွား မယ်",
    "Tibetan": "དེ་རིང་ གནམ་གཤིས་ ཡག་པོ་ འདུག ང་ཚོ་ གླིང་ག་ ལ་ འགྲོ་ གི་ ཡིན",
    "Javanese": "ꦲꦏꦸ ꦭꦸꦔ ꦩꦼꦚꦁ ꦥꦱꦂ ꦱꦲꦶꦏꦶ",
    "Yi": "ꉢ ꆈꌠ ꉙ ꉉ ꈍ ꀐ ꌠ",
}
# Ordinary text in scripts with spaces, some of it quoting a name in a script without them.
SPACED = [
    "The Palace Museum (故宫博物院) in Beijing opened in 1925.",
    "Bangkok, or กรุงเทพมหานคร, is the capital.",
    "오늘 날씨가 좋아서 우리는 공원에 산책하러 갑니다.",
    "आज मौसम बहुत अच्छा है और हम पार्क जा रहे हैं।",
    "Donaudampfschifffahrtsgesellschaftskapitän",
    "東京",
]
