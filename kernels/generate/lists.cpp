// The lists behind words(), first_name(), last_name() and city(). A changed list would change
// users' tables. Entries are ASCII, which every server encoding holds.
#include <array>
#include <vector>

#include "kernels/generate/text.h"

namespace quarry::generate {
namespace {

// There are 256, so that a random byte picks one.
constexpr std::string_view kWords =
    "able,about,above,across,action,active,advice,after,again,agree,air,almost,amber,answer,"
    "apple,arrive,autumn,balance,basket,battery,before,begin,behind,better,between,blue,board,"
    "border,bottle,branch,bread,bridge,bright,bring,brown,budget,build,button,cable,calm,camera,"
    "candle,canvas,careful,castle,center,chair,change,chapter,cheap,check,circle,city,clean,"
    "clear,climb,clock,close,cloud,coast,coffee,cold,color,common,copper,corner,cotton,count,"
    "cover,credit,cross,current,daily,dance,deep,deliver,desert,design,detail,direct,double,"
    "dream,drive,early,earth,easy,edge,effort,energy,engine,enough,equal,evening,exact,extra,"
    "fabric,family,farm,fast,field,figure,final,finish,flat,floor,flower,forest,forward,fresh,"
    "friend,front,fruit,future,garden,gather,gentle,glass,golden,grain,green,ground,group,grow,"
    "habit,handle,happy,harbor,heavy,hidden,history,hollow,house,idea,inside,invite,iron,island,"
    "jacket,join,journey,keep,kind,kitchen,ladder,lake,later,layer,learn,leather,lemon,letter,"
    "level,light,limit,listen,little,local,lucky,machine,market,meadow,measure,metal,middle,"
    "minute,mirror,modern,moment,morning,motion,mountain,music,narrow,nature,near,never,night,"
    "north,notice,number,ocean,offer,often,open,orange,order,outside,package,parcel,pattern,"
    "pencil,people,pepper,picture,plain,present,price,proper,public,purple,question,quick,rain,"
    "rapid,reason,record,repair,report,return,ribbon,river,road,round,safe,sample,season,second,"
    "service,shadow,sharp,shelf,short,signal,silver,simple,single,slow,small,smooth,soft,solid,"
    "spring,square,station,steady,stone,story,street,summer,supply,table,thick,ticket,timber,"
    "today,under,useful,valley,village,warm,water,weather,winter,wooden,yellow,young,";

constexpr std::string_view kFirstNames =
    "Aaliyah,Aaron,Abdul,Ada,Adam,Adrian,Ahmed,Aiko,Aisha,Alan,Alejandro,Alice,Amara,Amelia,Amir,"
    "Ana,Andre,Andrea,Anil,Anna,Antonio,Arjun,Astrid,Ava,Beatriz,Ben,Bianca,Boris,Camila,Carlos,"
    "Carmen,Charles,Chen,Chloe,Clara,Daniel,David,Deepa,Diego,Dmitri,Elena,Eli,Elif,Emily,Emma,"
    "Eric,Esther,Ethan,Eva,Farah,Fatima,Felix,Fiona,Francesca,Gabriel,George,Grace,Hana,Hannah,"
    "Haruto,Hassan,Helen,Henry,Hugo,Ibrahim,Imani,Ines,Ingrid,Isaac,Isabel,Ivan,Jack,James,Jana,"
    "Javier,Jin,Johan,John,Jonas,Jorge,Joseph,Julia,Kai,Karim,Kate,Kenji,Kofi,Lars,Laura,Layla,"
    "Leo,Liam,Lina,Lucas,Lucia,Luis,Marco,Maria,Marta,Mateo,Maya,Mei,Michael,Mina,Mohammed,Nadia,"
    "Naomi,Nia,Nikolai,Nina,Noah,Nora,Olga,Oliver,Olivia,Omar,Oscar,Pablo,Paul,Pedro,Peter,Priya,"
    "Rafael,Rahul,Ravi,Rosa,Ruth,Samuel,Sara,Sofia,Stefan,Tariq,Thomas,Uma,Valentina,Victor,Wei,"
    "William,Yara,Yuki,Yusuf,Zainab,Zoe,";

constexpr std::string_view kLastNames =
    "Abe,Adams,Adeyemi,Ahmed,Ali,Allen,Almeida,Andersen,Anderson,Bailey,Baker,Banerjee,Becker,"
    "Bell,Berg,Bianchi,Brown,Campbell,Carter,Castro,Chavez,Chen,Choi,Clark,Cohen,Collins,Cook,"
    "Costa,Cruz,Das,Davis,Demir,Diallo,Diaz,Dubois,Edwards,Eriksson,Evans,Fernandez,Ferrari,"
    "Fischer,Flores,Garcia,Gomez,Gonzalez,Green,Gupta,Haddad,Hall,Hansen,Harris,Hassan,Hernandez,"
    "Hill,Hoffmann,Horvat,Huang,Hughes,Ibrahim,Ito,Ivanov,Jackson,Jansen,Jensen,Johnson,Jones,"
    "Kang,Kaya,Kelly,Khan,Kim,King,Kowalski,Kumar,Larsen,Laurent,Lee,Lewis,Li,Lim,Liu,Lopez,"
    "Martin,Martinez,Mehta,Mendoza,Mensah,Meyer,Miller,Moore,Moreau,Morgan,Morris,Murphy,Mwangi,"
    "Nakamura,Nelson,Nguyen,Nielsen,Novak,Okafor,Oliveira,Ortiz,Park,Patel,Pereira,Perez,Petrov,"
    "Popescu,Rahman,Ramirez,Reddy,Reyes,Rivera,Roberts,Robinson,Rodriguez,Romano,Rossi,Ruiz,"
    "Sanchez,Santos,Sato,Schmidt,Schneider,Scott,Shah,Sharma,Silva,Singh,Smith,Suzuki,Tanaka,"
    "Taylor,Thomas,Thompson,Torres,Tran,Turner,Virtanen,Wagner,Walker,Wang,Watanabe,Weber,White,"
    "Williams,Wilson,Wong,Wright,Wu,Yamamoto,Yang,Yilmaz,Young,Zhang,";

constexpr std::string_view kCities =
    "Accra,Addis Ababa,Adelaide,Algiers,Amman,Amsterdam,Ankara,Athens,Atlanta,Auckland,Austin,"
    "Bangkok,Barcelona,Beijing,Belgrade,Bengaluru,Berlin,Bogota,Boston,Bratislava,Brisbane,"
    "Brussels,Bucharest,Budapest,Buenos Aires,Busan,Cairo,Calgary,Cape Town,Casablanca,Chengdu,"
    "Chennai,Chicago,Colombo,Copenhagen,Dakar,Dallas,Delhi,Denver,Dhaka,Doha,Dubai,Dublin,Durban,"
    "Edinburgh,Florence,Frankfurt,Geneva,Glasgow,Guadalajara,Hamburg,Hanoi,Havana,Helsinki,"
    "Houston,Istanbul,Jakarta,Johannesburg,Kampala,Karachi,Kathmandu,Kigali,Kolkata,Krakow,"
    "Kuala Lumpur,Kyiv,Kyoto,Lagos,Lahore,Lima,Lisbon,Ljubljana,London,Los Angeles,Lyon,Madrid,"
    "Manchester,Manila,Marseille,Melbourne,Mexico City,Miami,Milan,Montevideo,Montreal,Mumbai,"
    "Munich,Nairobi,Naples,New York,Osaka,Oslo,Ottawa,Paris,Perth,Phoenix,Portland,Porto,Prague,"
    "Quito,Reykjavik,Riga,Rio de Janeiro,Riyadh,Rome,Rotterdam,San Diego,Santiago,Sao Paulo,"
    "Sapporo,Seattle,Seoul,Seville,Shanghai,Singapore,Sofia,Stockholm,Sydney,Taipei,Tallinn,"
    "Tokyo,Toronto,Tunis,Valencia,Vancouver,Vienna,Vilnius,Warsaw,Wellington,Zagreb,Zurich,";

std::vector<std::string_view> split(std::string_view text) {
    std::vector<std::string_view> parts;
    for (; !text.empty(); text.remove_prefix(parts.back().size() + 1)) {
        parts.push_back(text.substr(0, text.find(',')));
    }
    return parts;
}

}  // namespace

std::span<const std::string_view> entries(WordList list) {
    static const std::array lists{split(kWords), split(kFirstNames), split(kLastNames),
                                  split(kCities)};
    return lists.at(static_cast<std::size_t>(list));
}

}  // namespace quarry::generate
